"""`mapping.pattern`: a template such as `plant/{stream}/{field}` that splits a name."""

import re

_PLACEHOLDER = r"(\{stream\}|\{field\}|\*)"


class NamePattern:
    """Placeholders match lazily. Several matches of `{stream}`, or of `{field}`, are joined with dots.

    >>> NamePattern("*/{stream}/{field}").split_name("plant/p17/motor/amps")
    ('p17', 'motor/amps')
    """

    def __init__(self, pattern: str) -> None:
        prefix, *tokens = re.split(_PLACEHOLDER, pattern)
        self._placeholders = tokens[::2]
        literals = tokens[1::2]
        has_unknown_placeholder = re.search(r"\{\w*\}", " ".join([prefix, *literals]))
        if has_unknown_placeholder or not {"{stream}", "{field}"} & set(self._placeholders):
            raise ValueError(
                f"pattern {pattern!r} must contain {{stream}}, {{field}} or both, and no other placeholder"
            )
        if "" in literals[:-1]:
            raise ValueError(f"pattern {pattern!r} requires literal text between its placeholders")
        *leading_groups, last_group = [
            f"(.{'*' if placeholder == '*' else '+'}?){re.escape(literal)}"
            for placeholder, literal in zip(self._placeholders, literals, strict=True)
        ]
        # Atomic groups prevent backtracking, so a mismatch takes linear time.
        regex = re.escape(prefix) + "".join(f"(?>{group})" for group in leading_groups) + last_group
        self._match = re.compile(regex, re.DOTALL).fullmatch

    def split_name(self, name: str) -> tuple[str, str] | None:
        """Return (stream, field), with "" for an absent placeholder, or None if `name` does not match."""
        if (match := self._match(name)) is None:
            return None
        captures = list(zip(self._placeholders, match.groups(), strict=True))
        stream = ".".join(text for placeholder, text in captures if placeholder == "{stream}")
        field = ".".join(text for placeholder, text in captures if placeholder == "{field}")
        return stream, field
