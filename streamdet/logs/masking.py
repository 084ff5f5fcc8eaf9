"""Masks the words that are evidently values: numbers, identifiers, paths, addresses and dates."""

import re
from functools import lru_cache

MASK = "<*>"
MAX_PAIR_DEPTH = 4  # as in a=b:c(d)

_is_known_outcome = re.compile(
    r"\w*(error|exception|fail|failure|timeout|success|successful|successfully)s?"
    r"|(un|in|dis|ab)?(available|healthy|reachable|valid|active|complete|connect|known|normal|stable|lock)"
    r"|ok|not?|yes|true|false|on|off|up|down|in|out|high|low|full|empty|good|bad|hit|miss|lost|found|done|sent"
    r"|open|close|start|stop|begin|end|read|write|log(in|on|out|off)|allow|deny|accept|reject|drop|pass|ready"
    r"|slow|busy|idle|dead|alive|(on|off)line|broken|corrupt|stale|stuck|fatal|panic|critical|paid|none"
    r"|(un|dis|de|re)?(fail|succeed|deni|refus|reject|accept|allow|lock|block|bann|expir|revok|suspend|enabl"
    r"|abl|creat|delet|remov|add|updat|chang|start|stopp|clos|open|connect|authoriz|authenticat|approv|declin"
    r"|cancel+|abort|kill|crash|terminat|exceed|throttl|dropp|skipp|pass|complet|finish|degrad|activat|logg)ed"
    r"|pending|running|missing|retrying|failing|warning|forbidden|unknown"
).fullmatch
_is_participle = re.compile(r"\w{3,}(ed|ing)").fullmatch
_DATE_WORDS = "Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"
_is_value = re.compile(
    rf"\d|\w[/\\@]\w|^\W*[/\\]\w|\w\.[\w-]+\.\w|^\W*([a-f]{{8,}}|{_DATE_WORDS})\W*$"
).search
_match_pair = re.compile(r"(\W*[A-Za-z_][A-Za-z_.-]*\"?[=:(])(?![/\\])(.+)").fullmatch
_starts_like_address = re.compile(r"\W*[a-f]{1,4}:").match  # MAC or IPv6
_is_exception_name = re.compile(r"[A-Za-z.$]+(Error|Exception):?").fullmatch
_MASK_RUN = re.compile(r"<\*>(?: (?:<\*>|(?:[KMGTk]i?)?B\b\S*|(?:[mµun]s|s|secs?|min)\b[,.)]*(?!\S)))+")
_EMPTY_VALUES = ("()", "[]", "{}", '""', "''")
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
# A word that ends like the name of a secret, such as s3_secret or oauth2_token, keeps that name for `redact`.
_NUMBER_TAIL = re.compile(rb"0[\w-]++(?<!(?i:ret|ken|ord|key|pwd|swd|ass|uth))")


@lru_cache(maxsize=8192)
def is_outcome_word(word: str) -> bool:
    """Return whether `word` probably states what happened. Some names, such as Alfred, also qualify."""
    ending = _get_last_part(word)
    return bool(_is_known_outcome(ending) or _is_participle(ending))


def is_known_outcome(word: str) -> bool:
    """Return whether `word` is, or ends in, one of the common words for a result."""
    return bool(_is_known_outcome(_get_last_part(word)))


def _get_last_part(word: str) -> str:
    return re.split(r"[._-]", word.strip("\"'`()[]{}<>.,:;!?").lower())[-1]


def normalize_numbers(text: str) -> bytes:
    """Replace each number or identifier with 0. The result is cheap to compute and a good cache key."""
    return _NUMBER_TAIL.sub(b"0", text.encode("utf-8", "replace").translate(_DIGITS_TO_ZERO))


def mask_words(text: str) -> list[str]:
    """Split `text` into words. A run of values, or a value with its unit, is one mask; `key=` is a word."""
    return _MASK_RUN.sub(MASK, " ".join(map(_mask_word, text.split()))).split()


@lru_cache(maxsize=8192)
def _mask_word(word: str, depth: int = 0) -> str:
    pair = _match_pair(word) if depth < MAX_PAIR_DEPTH and not _starts_like_address(word) else None
    if pair and ("=" in pair[1] or _is_value(pair[2])):
        return f"{pair[1]} {_mask_word(pair[2], depth + 1)}"
    return MASK if (_is_value(word) or word in _EMPTY_VALUES) and not _is_exception_name(word) else word
