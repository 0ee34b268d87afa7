"""The parts of one file name that will differ next time. `ANY` takes their place."""

import re
from typing import NamedTuple

from agentwatch.authoring.learn.anchors import ANY

DATE, COUNTER, RANDOM = "a date", "a counter", "a random name"

_MONTH, _DAY = "(?:0[1-9]|1[0-2])", "(?:0[1-9]|[12][0-9]|3[01])"
_TIME = r"(?:[T_ .-]?[0-9]{2}(?:[:_.-]?[0-9]{2}){0,2}(?:[.,][0-9]+)?Z?)?"
_DATE = re.compile(
    rf"(?<![0-9])(?:20[0-9]{{2}}(?:([_.-]?){_MONTH}\1{_DAY}{_TIME}|-{_MONTH}|-W[0-9]{{2}})"
    rf"|[0-3][0-9]([_.-])[0-3][0-9]\2(?:20[0-9]{{2}})|1[0-9]{{9}}(?:[0-9]{{3}}){{0,3}}"
    rf"|(?<![A-Za-z])(?P<short>[23][0-9]{_MONTH}{_DAY}(?:[T_-][0-9]{{4,6}})?)(?![A-Za-z]))(?![0-9])"
)
_MONTHS = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
_WEEKDAY = re.compile(r"(?<![a-z])(?:mon|tues|wednes|thurs|fri|satur|sun)day(?![a-z])", re.I)
_DATE_PART = re.compile(
    rf"[0-9]+(?:(?:st|nd|rd|th)(?![a-z]))?|{_WEEKDAY.pattern}"
    rf"|(?<![a-z])(?:{_MONTHS}|mon|tue|wed|thu|fri|sat|sun|[ap]m)(?![a-z])",
    re.I,
)
_DATE_PARTS = re.compile(
    rf"(?:{_DATE_PART.pattern})(?:[-_ .,:]{{0,2}}(?:{_DATE_PART.pattern}))+", re.I
)
_RANDOM = re.compile(
    r"(?<![0-9A-Za-z])(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"  # a UUID
    r"|(?=[0-9]*[a-f])(?=[a-f]*[0-9])[0-9a-f]{8,})(?![0-9A-Za-z])"  # a hash
    r"|(?:(?<=^tmp)|(?<=^\.tmp))[a-z0-9_]{8}(?![a-z0-9])"  # Python's tempfile
    r"|(?<=^tmp\.)[0-9A-Za-z]{10}$|(?<=^sed)[0-9A-Za-z]{6}$(?<![a-z]{6})"  # mktemp; sed -i
)
_COUNTER = re.compile(r"(?<![0-9A-Za-z])[0-9]+(?![0-9A-Za-z])")
_NUMBER = re.compile(r"[0-9]+")
_DIGEST = re.compile(r"[0-9a-f]{32,}")  # of something that may well be the same next time
_UUID = re.compile(r".{12}4.{3}[89ab].{15}")
_LONG_NUMBER = re.compile(r"(?<![0-9])(?!20[0-9]{6})[0-9]{8,}")  # as Go and Java draw
_WORD = re.compile(r"[0-9A-Za-z_]{6,}")
_SCRAMBLED = re.compile(r"[0-9][A-Za-z]|[a-z][A-Z].*[a-z][A-Z]|[a-z][A-Z]{2}")
_UNSPEAKABLE = re.compile(r"[0-9]|[a-z][A-Z]|[^aeiouy]{4}")
_RUN_OF_ANY = re.compile(f"{ANY}(?:[_.:-]?{ANY})+")
_TEMPFILE, _MKSTEMP = 8, 6  # how many characters each draws


class Shape(NamedTuple):
    text: str
    why: str


def of(name: str, *, random: bool, counters: bool) -> Shape | None:
    """What can be told from one name."""
    text, reasons = name, []
    for why, wanted, part in (
        (RANDOM, random, _RANDOM),
        (DATE, True, _DATE_PARTS),
        (DATE, True, _DATE),
        (DATE, counters, _WEEKDAY),
        (COUNTER, counters, _COUNTER),
    ):
        if wanted and text != (general := part.sub(_wildcard, text)):
            text = general
            reasons.append(why)
    return (
        Shape(_RUN_OF_ANY.sub(ANY, text), " and ".join(dict.fromkeys(reasons))) if reasons else None
    )


def of_date(name: str) -> Shape | None:
    """For a name that is little but a date: its century and its punctuation stay."""

    def outline(date: re.Match[str]) -> str:
        century = "20" if date[0].startswith("20") and date[2] is None else ""
        return (date[0][0] if date["short"] else century) + _NUMBER.sub(ANY, date[0])

    def outline_words(parts: re.Match[str]) -> str:
        if not _is_in_words(parts[0]):
            return parts[0]
        year = re.search("(?<![0-9])20[0-9]{2}(?![0-9])", parts[0])
        return f"{ANY if year.start() else ''}20{ANY}" if year else ANY

    text = _DATE.sub(outline, _DATE_PARTS.sub(outline_words, name))
    outlined = re.search(f"(?:20|^[._]*[23]){ANY}", text) or text.count(ANY) > 2
    return Shape(text, DATE) if text != name and outlined else None


def _wildcard(found: re.Match[str]) -> str:
    return found[0] if found.re is _DATE_PARTS and not _is_in_words(found[0]) else ANY


def _is_in_words(parts: str) -> bool:
    """Whether it is a date with the name of a month or day, or a time with AM or PM."""
    words = re.sub("(?<=[0-9])(?:st|nd|rd|th)", "", parts)
    return any(map(str.isalpha, words)) and sum(map(str.isdigit, words)) > 1


def of_numbered(name: str) -> Shape | None:
    """Every number in it, also one that is joined to a word. That takes a second name as proof."""
    text = _RUN_OF_ANY.sub(ANY, _NUMBER.sub(ANY, name))
    return Shape(text, COUNTER) if text != name else None


def of_drawn(name: str, *, temporary: bool) -> Shape | None:
    """What `tempfile` or `mkstemp` may have drawn. That is likelier if the file did not last."""
    for word in reversed(list(_WORD.finditer(name))):
        length = _TEMPFILE if word[0][-_MKSTEMP:] == word[0][-_MKSTEMP:].lower() else _MKSTEMP
        start = word.end() - length
        if start < word.start():
            continue
        apart = start > 0 and not name[start - 1].isalnum()
        drawn = name[start : word.end()]
        likely = apart or _UNSPEAKABLE.search(drawn) if temporary else apart
        if likely and (temporary or _SCRAMBLED.search(drawn)):
            return Shape(name[:start] + ANY + name[word.end() :], RANDOM)
    return None


def is_random(name: str) -> bool:
    """Whether no later run will use this name. In doubt, one might."""
    if (digest := _DIGEST.search(name)) and not _UUID.fullmatch(digest[0]):
        return False
    return bool(
        _RANDOM.search(name) or _LONG_NUMBER.search(name) or of_drawn(name, temporary=False)
    )


def of_pair(one: str, other: str, *, temporary: bool) -> Shape | None:
    """Two names that differ as two draws of `tempfile` or `mkstemp` do."""
    if len(one) != len(other) or one == other:
        return None
    differing = [place for place, char in enumerate(one) if char != other[place]]
    start, end = differing[0], differing[-1] + 1
    drawn = one[start:end] + "-" + other[start:end]
    if not re.fullmatch(r"\w{4,}-\w{4,}", drawn) or not (temporary or _SCRAMBLED.search(drawn)):
        return None
    # Two draws may begin or end alike by chance.
    spare = max(0, (_TEMPFILE if drawn == drawn.lower() else _MKSTEMP) - (end - start))
    head = re.sub(rf"\w{{0,{spare}}}$", "", one[:start])
    tail = re.sub(rf"^\w{{0,{spare}}}", "", one[end:])
    return Shape(head + ANY + tail, RANDOM)


def has_stem(text: str) -> bool:
    """Whether a word is left before the extension."""
    stem = text.rpartition(".")[0] if "." in text.rpartition(ANY)[2] else text
    return any(map(str.isalpha, stem))


def matcher(text: str) -> re.Pattern[str]:
    return re.compile("[^/]*".join(map(re.escape, text.split(ANY))))
