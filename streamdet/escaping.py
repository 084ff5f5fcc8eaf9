"""Escaping of untrusted text for terminals and logs."""


def escape_control_characters(text: str) -> str:
    """Replace non-printable characters, which could forge a log line or control a terminal, with escapes."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
