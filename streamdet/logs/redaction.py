"""Removes secrets and personal data from a log message before it is stored or shown."""

import re
from functools import lru_cache

from streamdet.logs.masking import MASK, is_known_outcome, mask_words

MAX_EXAMPLE_LENGTH = 300
MAX_NESTED_PAIR_COUNT = 32  # within the value of a message key; bounds the recursion
MIN_TOKEN_LENGTH = 11

_SECRET_WORDS = (
    "pass|password|passwd|passphrase|passcode|pwd|secret|token|credential|cookie|auth|authorization|signature"
    r"|(?:api|access|private)[_-]?key|\bpin|\botp"
)
_SECRET_KEY = rf"[\w.-]*?(?i:{_SECRET_WORDS})s?"
_is_secret_key = re.compile(rf"{_SECRET_KEY}(?:[_.-].*)?").fullmatch
_find_secret_assignment = re.compile(rf"(?i)(?<![a-z])(?:(?:{_SECRET_WORDS})s?=|pass(?:word|wd):)").search
_may_name_secret = re.compile(
    "pass|pwd|secret|token|cred|cookie|auth|signature|key|pin|otp|bearer|basic"
).search
_is_status_key = re.compile(r"(?i)(?:.*[_.-])?(?:status|state|result|outcome|phase|action|method)").fullmatch
_is_status_value = re.compile(r"[A-Za-z][A-Za-z_-]{0,23}|\d{1,3}").fullmatch
# The value of these keys is the message or part of its header.
_MESSAGE_KEYS = frozenset(["msg", "message", "event", "time", "ts", "level"])

_QUOTES = ('"', "'", '\\"')
_QUOTED_VALUE = r"""\\"(?:(?!\\").)*+(?:\\")?|"(?:[^"\\]++|\\.)*+"?|'(?:[^'\\]++|\\.)*+'?"""
_BRACKETED_VALUE = r"""\[[^\]]*+\]|\{[^}"']*+\}"""
# A bare value ends at a space, before the next key, or before closing punctuation.
_VALUE_END = r"""[,;&]\\?["']?[A-Za-z_][\w.-]*+(?:=|\\?["']:)|[,;)\]}"]++(?!\S)"""
_BARE_VALUE = rf"""(?!\{{\\?["'])(?:\w++|(?!{_VALUE_END})\S)++"""
_SCHEME = r"(?:(?i:Bearer|Basic|Digest|Negotiate|Token|ApiKey) )?"
_VALUE = rf"{_SCHEME}(?P<value>{_QUOTED_VALUE}|{_BRACKETED_VALUE}|{_BARE_VALUE})"
_KEY = r"""(?P<key>[\w.-]++)(?:=(?!=)|\\?["'] ?(?::|=>) ?)"""
# A secret is also recognised in a header, a command-line option or an XML element, and after a scheme.
_SECRET_INTRODUCTION = (
    rf"""{_SECRET_KEY}(?: *(?:=>|:)| +=|= | (?=["'])) *|--{_SECRET_KEY} |<{_SECRET_KEY}>"""
    r"|[Bb]earer (?=\S{8})|Basic (?=\S*[a-z]\S*[A-Z])"
)
_PAIR = re.compile(rf"(?<![\w.-]){_KEY}{_VALUE}")
_PAIR_OR_SECRET = re.compile(rf"(?<![\w.-])(?:{_SECRET_INTRODUCTION}|{_KEY}){_VALUE}")
_PAIR_SEPARATOR = re.compile(r"""([,;])(?=[A-Za-z_][\w.-]*=|\\?["'][\w.-]+\\?["']:)""")
# In prose, a secret follows its noun: after a copula or a modifier, or directly if it is not a plain word.
_SECRET_NOUN = r"pass(?:word|wd|phrase|code)|secret|token|(?:api|access|private|license)[ _-]?key|pin|otp"
_SECRET_IN_PROSE = re.compile(
    rf"(?i)(?P<modifier>\b(?:with|using|wrong|invalid|incorrect|bad|new|temporary) )?"
    rf"(?<![a-z])(?:{_SECRET_NOUN})(?P<copula>(?: (?:for|of)(?: user)? \S++)?"
    r"(?: (?:is|was|has been|now|(?:set|reset|changed) to)\b)++:?| to(?= \S++$))? "
    rf"(?!(?:{_SECRET_NOUN})\b)(?P<value>{_QUOTED_VALUE}|\S+?(?=[.,;)]?(?!\S)))"
)
# What else commonly follows such a noun, as in "the token is too old" or "with password authentication".
_is_prose_word = re.compile(
    r"(?i)an?|the|and|or|but|for|from|of|to|in|on|at|by|via|with(out)?|is|was|has|been|being|be|too|never"
    r"|still|already|about|due|now|only|successfully|(in)?correct|wrong|weak|short|long|old|blank|null|nil"
    r"|required|provided|supplied|specified|given|used|issued|generated|refreshed|renewed|rotated|verified"
    r"|saved|stored|cached|loaded|malformed|set|reset|changed|auth\w*|hash|policy|type|file|id|attempts?"
).fullmatch
_URL_CREDENTIALS = re.compile(r"://\S+@")
_ADDRESS_OR_TOKEN = re.compile(
    r"""(?<![^"'<(=\[])[^"'<>(=\[@]++@[\w-][\w.-]*+"""  # e-mail address, or user:password@host
    r"|\beyJ[\w-]{8,}(?:\.[\w-]*)*"  # JSON Web Token
    r"|\b(?:[spr]k|gh[pousr]|github_pat|glpat|xox[a-z]|hf|npm)[_-][\w-]{12,}|\bA[KS]IA[A-Z0-9]{16}"
    r"|(?<![\w+])(?=[\w+]{16})(?:"  # other random strings, in which
    r"(?=(?>[\w+]*?[A-Za-z]\d){2})"  # letters and digits alternate,
    r"|(?=(?>[\w+]*?[a-z][A-Z][a-z]?[A-Z]){3})"  # or the case changes more often than in camel case,
    r"|(?=[a-z]{28})"  # or there is no word boundary
    r")[\w+/-]++=*"
)


def redact(text: str, placeholder: str = MASK) -> str:
    """Replace the values of `key=value` and JSON pairs, secrets, tokens and e-mail addresses.

    Outcomes are kept, and redacting the result again does not change it.

    >>> redact('login user=ann password="correct horse" status=failed')
    'login user=<*> password="<*>" status=failed'
    """

    def redact_pair(pair: re.Match[str]) -> str:
        key, value = pair.group("key", "value")
        return pair[0].removesuffix(value) + _redact_value(key, value, placeholder)

    def redact_prose(phrase: re.Match[str]) -> str:
        value = phrase["value"]
        word = value.strip("()[]:!?").replace("-", "")
        if word.isalpha():
            is_introduced = phrase["modifier"] or phrase["copula"]
            if not is_introduced or _is_prose_word(word) or is_known_outcome(word):
                return phrase[0]
        elif "=" in value.rstrip("=") and not phrase["copula"]:
            return phrase[0]  # a pair, whose value is already redacted
        return phrase[0].removesuffix(value) + _redact_value(None, value, placeholder)

    text = _URL_CREDENTIALS.sub(f"://{placeholder}@", text)
    if _may_name_secret(text.lower()):
        text = _SECRET_IN_PROSE.sub(redact_prose, _PAIR_OR_SECRET.sub(redact_pair, text))
    else:
        text = _PAIR.sub(redact_pair, text)
    words = [
        _ADDRESS_OR_TOKEN.sub(placeholder, word) if len(word) >= MIN_TOKEN_LENGTH or "@" in word else word
        for word in text.split(" ")
    ]
    return " ".join(words)


@lru_cache(maxsize=4096)
def _redact_value(key: str | None, value: str, placeholder: str) -> str:
    """`key` is None for a value that is known to be secret."""
    if key and not _is_secret_key(key):
        if key.lower() in _MESSAGE_KEYS and value.count("=") <= MAX_NESTED_PAIR_COUNT:
            return redact(value, placeholder)
        word = value.strip("\\\"'")
        if (word.isalpha() and is_known_outcome(word)) or (_is_status_key(key) and _is_status_value(word)):
            return value
    quote = next(filter(value.startswith, _QUOTES), "")
    return f"{quote}{placeholder}{quote}"


def contains_credentials(name: str) -> bool:
    """Return whether the word `name` has a form such as `password=x` or `scheme://user:password@host`."""
    return bool(_find_secret_assignment(name) or _URL_CREDENTIALS.search(name))


def create_example(line: str) -> str:
    """Return `line` as it may be stored and shown."""
    return redact(line)[:MAX_EXAMPLE_LENGTH].encode(errors="replace").decode()


def redact_and_mask(text: str) -> list[str]:
    """Return the words of a template for `text`."""
    # The placeholder is a number, so that a redacted value is masked exactly as a numeric one is.
    redacted = redact(text, placeholder="0")
    return mask_words(_PAIR_SEPARATOR.sub(r"\1 ", redacted))
