"""Groups messages into templates, online and in bounded memory.

Masking hides the evident values. A name looks like any other word until several messages differ only in it;
their templates are then merged, and its index becomes a variable. An outcome word is never a variable.
A variable also matches a name of several words.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise
from operator import ne

from msgspec import Struct

from streamdet.logs.masking import MASK, is_known_outcome, is_outcome_word
from streamdet.logs.messages import Message

MAX_TEMPLATE_COUNT = 1024
MIN_VARIANT_COUNT = 5  # distinct words at one index that make it a variable
MAX_CANDIDATE_COUNT = 32  # the latest templates with a common anchor that are compared with a new message
MIN_ESTABLISHED_EVENT_COUNT = 10  # Templates with fewer events are evicted first.
MAX_PARAMETER_WORD_COUNT = 5
EMPTY_TEMPLATE_TEXT = "(no text)"
_NAME_KEYS = frozenset(["user", "username", "ruser", "logname", "host", "rhost", "account", "customer"])
_is_function_word = re.compile(
    r"a[nst]?|and|are|be|but|by|cannot|for|from|ha[ds]|is|of|or|the|to|via|was|were|with(out)?|after|before"
).fullmatch
_is_name_word = re.compile(r"""["'(]?[^\W\d][\w'.-]*["',)]*""").fullmatch

Words = tuple[str, ...]
Indices = tuple[int, ...]
Anchor = tuple[int, int, int, str]  # level, word count, word index, word


class Template(Struct, eq=False):
    slot: int  # below MAX_TEMPLATE_COUNT; reused after the template is removed
    level: int
    words: Words
    variable_indices: Indices = ()
    event_count: int = 0
    last_event_number: int = 0
    merged_into: Template | None = None
    # Migrated, and not matched since. Redaction may give its messages other words after the first key.
    is_provisional: bool = False

    @property
    def text(self) -> str:
        """The current text, which after a merge is that of the surviving template."""
        return self.merged_into.text if self.merged_into else format_words(self.words)


def format_words(words: Words) -> str:
    return " ".join(words).replace("= ", "=") or EMPTY_TEMPLATE_TEXT


class TemplateMiner:
    """Updates `templates` in place, calling `on_removed` for each that is merged or evicted."""

    def __init__(
        self,
        templates: list[Template],
        on_added: Callable[[Template], None],
        on_removed: Callable[[Template], None],
    ) -> None:
        self._templates = templates
        self._on_added = on_added
        self._on_removed = on_removed
        self._rebuild_indexes()

    def assign_template(self, message: Message) -> Template:
        if template := self._cache.get(message):
            return template
        level, words, _ = message
        template = (
            self._find_match(level, words)
            or self._find_multiword_match(level, words)
            or self._replace_provisional(level, words)
            or self._learn_template(level, words)
        )
        template.is_provisional = False
        if len(self._cache) >= 4 * MAX_TEMPLATE_COUNT:
            self._cache.clear()
        self._cache[message] = template
        return template

    def _rebuild_indexes(self) -> None:
        self._cache: dict[Message, Template] = {}
        self._by_words: dict[tuple[int, Words], Template] = {}
        self._by_anchor: defaultdict[Anchor, list[Template]] = defaultdict(list)
        # By level and word count: the distinct variable indices, as an ordered set.
        self._variable_layouts: defaultdict[tuple[int, int], dict[Indices, None]] = defaultdict(dict)
        self._provisional_templates = [template for template in self._templates if template.is_provisional]
        used_slots = {template.slot for template in self._templates}
        self._free_slots = sorted(set(range(MAX_TEMPLATE_COUNT)) - used_slots, reverse=True)
        for template in self._templates:
            self._index_template(template)

    def _index_template(self, template: Template) -> None:
        self._by_words[template.level, template.words] = template
        if template.variable_indices:
            self._variable_layouts[template.level, len(template.words)][template.variable_indices] = None
        for anchor in _get_anchors(template.level, template.words):
            self._by_anchor[anchor].append(template)

    def _find_match(self, level: int, words: Words) -> Template | None:
        if template := self._by_words.get((level, words)):
            return template
        for indices in self._variable_layouts.get((level, len(words)), ()):
            if template := self._match_variables(level, words, indices):
                return template
        return None

    def _match_variables(self, level: int, words: Words, indices: Indices) -> Template | None:
        template = self._by_words.get((level, _mask_indices(words, indices)))
        is_match = template and template.variable_indices == indices and _can_mask(words, indices)
        return template if is_match else None

    def _find_multiword_match(self, level: int, words: Words) -> Template | None:
        """Return a template that matches if one of its parameters has another number of words."""
        for word_count in range(len(words) - MAX_PARAMETER_WORD_COUNT + 1, len(words) + 2):
            for indices in self._variable_layouts.get((level, word_count), ()):
                for resized in _resize_parameters(words, indices, word_count):
                    if template := self._match_variables(level, resized, indices):
                        return template
        return None

    def _replace_provisional(self, level: int, words: Words) -> Template | None:
        """Give `words` to a provisional template that has the same words up to its first value."""
        for template in self._provisional_templates:
            if template.is_provisional and template.level == level:
                prefix = template.words[: find_pair_value(template.words)]
                # What looked like a key may be the user of `user:password@host`, which is now masked.
                if prefix and words[: len(prefix)] in (prefix, (*prefix[:-1], MASK)):
                    template.words = words
                    template.variable_indices = ()
                    self._rebuild_indexes()
                    return template
        return None

    def _learn_template(self, level: int, words: Words) -> Template:
        if indices := self._find_variable_indices(level, words):
            return self._merge_templates(level, _mask_indices(words, indices), indices)
        if not self._free_slots:
            self._evict_templates()
        template = Template(self._free_slots.pop(), level, words)
        self._templates.append(template)
        self._index_template(template)
        self._on_added(template)
        return template

    def _find_variable_indices(self, level: int, words: Words) -> Indices:
        """Return the indices at which enough similar templates differ from `words`, or ()."""
        constant_count = len(words) - words.count(MASK)
        variants: defaultdict[Indices, set[Words]] = defaultdict(set)
        for anchor in _get_anchors(level, words):
            for candidate in self._by_anchor.get(anchor, [])[-MAX_CANDIDATE_COUNT:]:
                if 2 * sum(map(ne, words, candidate.words, strict=True)) > constant_count:
                    continue
                indices = tuple(index for index, word in enumerate(words) if word != candidate.words[index])
                if not (_can_mask(words, indices) and _can_mask(candidate.words, indices)):
                    continue
                variants[indices].add(candidate.words)
                are_names = all(_follows_name_key(words, index) for index in indices)
                if are_names or len(variants[indices]) + 1 >= MIN_VARIANT_COUNT * len(indices):
                    return tuple(sorted({*indices, *candidate.variable_indices}))
        return ()

    def _merge_templates(self, level: int, words: Words, indices: Indices) -> Template:
        survivor, *duplicates = (
            template
            for template in self._templates
            if (template.level, len(template.words)) == (level, len(words))
            and _mask_indices(template.words, indices) == words
            and _can_mask(template.words, indices)
        )
        survivor.words = words
        survivor.variable_indices = tuple(sorted({*indices, *survivor.variable_indices}))
        for duplicate in duplicates:
            duplicate.merged_into = survivor
            survivor.event_count += duplicate.event_count
        self._remove_templates(duplicates)
        return survivor

    def _evict_templates(self) -> None:
        def get_priority(template: Template) -> tuple[bool, int]:
            return template.event_count >= MIN_ESTABLISHED_EVENT_COUNT, template.last_event_number

        self._remove_templates(sorted(self._templates, key=get_priority)[: MAX_TEMPLATE_COUNT // 4])

    def _remove_templates(self, removed: list[Template]) -> None:
        for template in removed:
            self._on_removed(template)
        slots = {template.slot for template in removed}
        self._templates[:] = [template for template in self._templates if template.slot not in slots]
        self._rebuild_indexes()


def _get_anchors(level: int, words: Words) -> list[Anchor]:
    """Return the first two constant words and the last. Similar templates share at least one."""
    anchors = [(level, len(words), index, word) for index, word in enumerate(words) if word != MASK]
    return anchors[:2] + anchors[2:][-1:]


def _follows_name_key(words: Words, index: int) -> bool:
    return index > 1 and words[index - 1].rstrip("=:").lower() in _NAME_KEYS


def _can_mask(words: Words, indices: Indices) -> bool:
    """Return whether none of the words at `indices` is an outcome or an upper-case constant."""
    for index in indices:
        is_name = _follows_name_key(words, index)
        if _is_outcome(words[index], is_enclosed_name=is_name and index < len(words) - 1):
            return False
        if words[index].isupper() and not is_name:
            return False
    return True


def _is_outcome(word: str, *, is_enclosed_name: bool) -> bool:
    """Between a key such as `user` and further words, an unfamiliar word in -ed or -ing is a name."""
    return is_known_outcome(word) if is_enclosed_name else is_outcome_word(word)


def _resize_parameters(words: Words, indices: Indices, word_count: int) -> Iterator[Words]:
    """Yield `words` with the parameter at each of `indices` resized so that there are `word_count` words."""
    extra_count = len(words) - word_count
    for index in indices:
        if extra_count == -1 and index + 1 in indices:
            yield (*words[: index + 1], *words[index:])
        elif extra_count > 0:
            end = index + 1 + extra_count
            is_enclosed_name = _follows_name_key(words, index) and end < len(words)
            if all(
                _is_name_word(word)
                and not _is_function_word(word)
                and not _is_outcome(word, is_enclosed_name=is_enclosed_name)
                for word in words[index:end]
            ):
                yield words[: index + 1] + words[end:]


def find_pair_value(words: Words) -> int:
    """Return the index of the first mask that is the value of a key, or 0."""
    pairs = enumerate(pairwise(words), start=1)
    return next((index for index, (key, value) in pairs if value == MASK and key.endswith(("=", ":"))), 0)


def _mask_indices(words: Words, indices: Indices) -> Words:
    masked = list(words)
    for index in indices:
        masked[index] = MASK
    return tuple(masked)
