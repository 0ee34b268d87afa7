"""Values that are secret by the name before them: settings, headers, flags and query strings.

A name alone is weak evidence, as `token = lexer.next()` and `--password-file x` show. So the name
must end in a telling word, and the value must not read as code, a variable or a file.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from agentwatch.policy.judge.secrets.shapes import Span
from agentwatch.policy.matching import expressions

_ENDINGS = (
    r"pass(?:word|wd|phrase)?|pwd|secret|token|credentials?|auth(?:orization)?|cookie"
    r"|key|sig(?:nature)?"
)
_QUOTE = r"""\\{0,7}["']"""
# These find the places worth a closer look, in linear time.
_NAMED = (
    rf"(?i:{_ENDINGS})(?:{_QUOTE})?\]?[ \t]{{0,8}}[:=]"
    rf"|-(?i:{_ENDINGS}|apikey|[a-z]+(?:Token|Password|Secret))[ \t]"
    r"|(?:^|[ \t])(?:-[a-zA-Z]{0,4}[uU]|--(?:proxy-)?user)[ \t=]{0,8}[\"']?[\w.@-]*:"
)
_COMMAND = r"\b(?:mysql\w*|mariadb[\w-]*|7z|sshpass|mongo\w*|login|redis-cli) (?:[^\n;|&]* )?-[pa]"
PATTERN = f"{_NAMED}|{_COMMAND}"

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Za-z][a-z]*|\d+")
_PASSWORD = re.compile(r"pass(?:word|wd|phrase)s?$")
_TELLING = re.compile(
    r"(?:secret|token|authorization|cookie|(?:^|_)(?:auth|credentials?)|_pass|_pwd"
    r"|(?:api|app|access|account|auth|client|encryption|license|master|private|secret|signing"
    r"|subscription|openai|anthropic|stripe)_?key)$"
)
_HARMLESS = re.compile(
    r"(?:^|_)(?:no|ask|has|is|use|with|show|prompt|require|skip|need|max|num|per|allow)_"
    r"|(?:page|next|continuation|sync|cursor|pad|[be]os|unk|sep|cls|mask|stop|start|end|cancel"
    r"|cancellation|unexpected|last|first|current)_?token$"
)
_IN_A_QUERY = frozenset({"key", "sig", "signature", "x_amz_signature", "x_goog_signature"})
_HEADER = re.compile(r"(?i)(?:proxy-)?authorization|(?:set-)?cookie|x-[\w-]+|api-key")
_WHOLE_LINE = re.compile(rb"(?i)(?:authorization|cookie)$")

_NAME_BEFORE = re.compile(rb"[\w.-]{1,64}$")
_NAME = re.compile(rb"[\w.-]+")
_BETWEEN = re.compile(
    rf"""(?:{_QUOTE})?\]?(?P<sign>[ \t]*(?::[ \t]*str[ \t]*=|:=|=>|=(?!=)|:(?![:/]))|(?=[ \t]))"""
    rf"""(?P<space>[ \t]*)(?:[bfr]?(?P<quote>{_QUOTE}))?""".encode()
)
_BARE = re.compile(rb"""(?:[^\s"'`&;<>|\\]|\\(?![\\nrt"']))+""")
_LINE = re.compile(rb"""[^\r\n"'\\]+""")
_QUOTED = {q: re.compile(rb"(?:[^%s\\\n]|\\.)+" % q) for q in (b'"', b"'")}
_STANDS_FOR_ONE = re.compile(
    r"(?i:(?:bearer|basic|token) *)?(?:\$[A-Z_][A-Z0-9_]*|\$[a-z_]+|\$\d|\$[({].*"
    r"|\{\{.*|\{[\w.]*\}?|<[\w -]+>|%s|%\(\w+\)s|\[redacted\]?|\*+|\.\.\.|\?|-"
    r"|(?i:true|false|null|none|nil|undefined)|)",
    re.DOTALL,
)
_FILE = re.compile(r"(?:~|\.{1,2}|/[a-z]{2,12})/[\w./@-]*")
_CODE = re.compile(
    r"[A-Za-z_][\w.]*[(\[].*|[(\[{].*|(?:self|this|args|os|process|config|settings|req)\.[\w.]+"
    r"|str|string|String|int|bool|bytes|any|await|new|yes|no|[01]"
    r"|(?:None|True|False|null|str)[,)].*"
)
_USER = re.compile(rb"""[ \t]?(?:--(?:proxy-)?user|-[a-zA-Z]{0,4}?[uU])[ \t=]*(["']?)([\w.@-]*):""")
_TAKES_NO_PASSWORD = re.compile(rb"\b(?:docker|podman|nerdctl|rsync|chroot)\b(?!.*\bcurl\b).*$")
# By program: the flag before its password, and whether a space parts the two.
_SHORT_FLAGS = (
    (re.compile(r"mysql\w*|mariadb\S*|7z"), "-p", False),
    (re.compile(r"sshpass|mongo\w*|login"), "-p", True),
    (re.compile(r"redis-cli"), "-a", True),
)
_SHELL_WORD = re.compile(rb"""(?:"[^"\n]*"|'[^'\n]*'|[^\s;|&"'])+""")
_LOOK_BACK = 200
_WEIGHED = 200


@lru_cache(maxsize=4096)
def is_secret(name: str) -> bool:
    """Whether an argument, a header, a variable or a flag of this name holds a secret."""
    words = _words(name[-64:])
    return bool(
        _PASSWORD.search(words) or _TELLING.search(words) or name in ("pass", "pwd", "Pwd")
    ) and (not _HARMLESS.search(words))


def is_header(name: str) -> bool:
    return bool(_HEADER.fullmatch(name)) and is_secret(name)


def is_value(name: str, value: str) -> bool:
    """False for what only stands for a secret, such as a variable, or the file that holds it."""
    if _STANDS_FOR_ONE.fullmatch(value):
        return False
    return bool(_PASSWORD.search(_words(name[-64:])) or not _FILE.fullmatch(value))


def spans(data: bytes, in_path: bool = False) -> Iterator[Span]:
    for found in expressions.regex(_COMMAND).finditer(data):
        yield from _in_command(data, *found.span())
    done = 0
    for found in expressions.regex(_NAMED).finditer(data):
        start, end = found.span()
        if end > done and (span := _of_user(data, start) or _named(data, start, in_path)):
            done = span[1]
            yield span


def in_words(words: Sequence[str]) -> Iterator[tuple[int, int]]:
    """For a command line that is split already: each secret's word, and where in that it starts."""
    flags: dict[str, bool] = {}
    takes_password = True
    for place, word in enumerate(words):
        following = words[place + 1] if place + 1 < len(words) else ""
        if not word.startswith("-"):
            program = word.rpartition("/")[2]
            flags |= {flag: apart for of, flag, apart in _SHORT_FLAGS if of.fullmatch(program)}
            if program == "curl" or _TAKES_NO_PASSWORD.match(program.encode("utf-8", "replace")):
                takes_password = program == "curl"
            continue
        name, equals, value = word.partition("=")
        if word[:2] in flags and (word[2:] or flags[word[:2]]):
            if is_value("password", word[2:] or following):
                yield (place, 2) if word[2:] else (place + 1, 0)
            del flags[word[:2]]  # after `sshpass -p x ssh`, it is a port
        elif is_secret(name) or name == "--pass":
            if equals and is_value(name, value):
                yield place, len(name) + 1
            elif not equals and not following.startswith("-") and is_value(name, following):
                yield place + 1, 0
        elif takes_password and (at := _password_at(word, following)) is not None:
            yield place + 1, at


def _password_at(flag: str, value: str) -> int | None:
    head = f"{flag} ".encode("utf-8", "replace")
    span = _of_user(head + value.encode("utf-8", "replace"), 0)
    return span[0] - len(head) if span and span[0] >= len(head) else None


def _words(name: str) -> str:
    return "_".join(_WORD.findall(name)).lower()


def _text(data: bytes) -> str:
    return data.decode("utf-8", "replace")


def _in_command(data: bytes, start: int, end: int) -> Iterator[Span]:
    words = []
    for word in _SHELL_WORD.finditer(data, start):
        words.append(word)
        if word.start() >= end:
            break
    for place, at in in_words([word[0].decode("latin-1") for word in words]):
        yield words[place].start() + at, words[place].end()


def _of_user(data: bytes, start: int) -> Span | None:
    """`-u user:password`, but not `-u 1000:1000`, or rsync's `-u host:path`."""
    found = _USER.match(data, start)
    if not found or _TAKES_NO_PASSWORD.search(data, max(0, start - _LOOK_BACK), start):
        return None
    quote, user = found.groups()
    pattern = _QUOTED[quote] if quote else _BARE
    value = pattern.match(data, found.end(), found.end() + _WEIGHED)
    if not value:  # some services take their key as the user's name
        return found.span(2) if len(user) >= 16 else None
    is_place = value[0].startswith(b"//") or (user.isdigit() and value[0].isdigit())
    if is_place or not is_value("password", _text(value[0])):
        return None
    return (pattern.match(data, found.end()) or value).span()


def _named(data: bytes, start: int, in_path: bool) -> Span | None:
    rest = _NAME.match(data, start)
    whole = rest and _NAME_BEFORE.search(data, max(0, rest.end() - 64), rest.end())
    between = whole and _BETWEEN.match(data, whole.end())
    if not whole or not between:
        return None
    name, sign, quote = _text(whole[0]), between["sign"], between["quote"]
    before = data[max(0, whole.start() - 1) : whole.start()]
    in_query = before in (b"?", b"&") and sign == b"=" and _words(name) in _IN_A_QUERY
    if not (in_query or is_secret(name)) or not (sign or name.startswith("-")):
        return None
    is_line = sign.endswith(b":") and not quote and bool(_WHOLE_LINE.search(whole[0]))
    if quote and before == quote[-1:] and not data.startswith(quote, whole.end()):
        return None  # `"Password: "`, where that quote ends a prompt
    # Only its start is weighed, or text full of values that are none would take quadratic time.
    at = between.end()
    start_of_it = data[at : at + _WEIGHED]
    size = _length(start_of_it, 0, quote, is_line, in_path)
    value, after = _text(start_of_it[:size]), start_of_it[size : size + 1]
    if is_value(name, value) and (
        quote or is_line or _is_setting(name, sign, between["space"], value, after)
    ):
        return at, at + _length(data, at, quote, is_line, in_path)
    return None


def _is_setting(name: str, sign: bytes, space: bytes, value: str, after: bytes) -> bool:
    """Of a value without quotes."""
    if not sign:
        return not value.startswith("-")
    if _CODE.fullmatch(value) or (value == name and after in (b",", b")")):
        return False
    if sign == b"=":
        return not space  # as in `PASSWORD= command`
    # Prose and code have these too: `the token: it`, `token = other`.
    if not value.replace("_", "").replace(".", "").isalpha() or is_header(name):
        return True
    ends_line = after in (b"", b"\n", b"\r", b"\\", b'"', b"'")
    is_plain = _words(name) in ("token", "auth", "credential", "credentials")
    is_name = "." in value or (is_secret(value) and "_" in value)
    return ends_line and not is_plain and not is_name


def _length(data: bytes, start: int, quote: bytes | None, is_line: bool, in_path: bool) -> int:
    if quote and len(quote) > 1:  # JSON within JSON: it ends at a quote that is escaped alike
        end = start
        while (end := data.find(quote, end)) > start and data[end - 1] == ord("\\"):
            end += len(quote)
        return (len(data) if end < 0 else end) - start
    found = (_QUOTED[quote] if quote else _LINE if is_line else _BARE).match(data, start)
    value = found[0] if found else b""
    if in_path:
        value = value.partition(b"/")[0]
    return len(value if quote else value.rstrip(b",)}] "))
