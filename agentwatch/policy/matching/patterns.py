"""The syntax of path and argument patterns.

A *bound* pattern is absolute and means only what it spells: `/a` is that one object, `/a/**` its
tree. For the automata it becomes a *word*: one character per byte, and one above 255 per wildcard.
"""

import functools
import re
from collections.abc import Sequence

MAX_LENGTH = 4096
MAX_WILDCARDS = 16

NAME = "\u0100"  # any bytes but a slash
ALL = "\u0101"  # any bytes
ARGUMENT = "\u0102"  # any bytes but NUL
PROGRAM_NAME = "\u0103"  # any bytes but a slash or NUL
FOLDERS = "\u0104"  # any number of whole folders
BENEATH = "\u0105"  # nothing, or a slash and any bytes
PROGRAM_FOLDERS = "\u0106"
PROGRAM_BENEATH = "\u0107"
ARGUMENTS = "\u0108"  # any number of whole arguments

# The bytes that end each repeating wildcard, and what each optional one is when it is not empty.
STOPS = {NAME: "/", ALL: "", ARGUMENT: "\0", PROGRAM_NAME: "/\0"}
OPTIONS = {
    FOLDERS: ALL + "/",
    BENEATH: "/" + ALL,
    PROGRAM_FOLDERS: ARGUMENT + "/",
    PROGRAM_BENEATH: "/" + ARGUMENT,
    ARGUMENTS: ALL + "\0",
}

_ESCAPE = r"\\x[0-9a-fA-F]{2}|\\[\\*{$~]"
_PIECES = re.compile(rf"({_ESCAPE}|\*+)")
_IN_PROGRAM = str.maketrans(
    {NAME: PROGRAM_NAME, ALL: ARGUMENT, FOLDERS: PROGRAM_FOLDERS, BENEATH: PROGRAM_BENEATH}
)
_IN_ARGUMENT = str.maketrans({NAME: ARGUMENT, ALL: ARGUMENT})


def escape(text: str) -> str:
    """The pattern that matches just this text."""
    return text.replace("\\", "\\\\").replace("*", "\\*")


def spell(text: str) -> str:
    """Like `escape`, for a policy file: no placeholder, no `~`, and only printable characters."""
    text = "\\" * text.startswith("~") + escape(text).replace("{", "\\{").replace("$", "\\$")
    if text.isprintable():
        return text
    return "".join(
        char if char.isprintable() else "".join(f"\\x{byte:02x}" for byte in encode(char))
        for char in text
    )


def encode(text: str) -> bytes:
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:  # half of a UTF-16 pair, which JSON can carry and no file name has
        return text.encode("utf-8", "surrogatepass")


def fragments(pattern: str) -> list[str]:
    """The literal text before, between and after the wildcards."""
    if "\\" not in pattern:
        return re.split(r"\*+", pattern) if "*" in pattern else [pattern]
    parts = re.split(f"[{NAME}{ALL}]", _flat(pattern))
    return [part.encode("latin-1").decode("utf-8", "surrogateescape") for part in parts]


@functools.lru_cache(2048)
def split(pattern: str) -> tuple[str, str]:
    """The literal path that a pattern starts with, and the pattern for what lies beneath it."""
    names = pattern.split("/")
    if "*" in pattern:
        for index, name in enumerate(names):
            if "*" in name and len(fragments(name)) > 1:
                head = fragments("/".join(names[:index]))[0]
                root = "/" if pattern.startswith("/") else ""
                return head or root, "/".join(names[index:])
    return fragments(pattern)[0], ""


def tidy(rest: str) -> str:
    """A pattern from its first wildcard on. With a last slash it takes in all beneath."""
    names = [name for name in rest.split("/") if name not in ("", ".")]
    if not names or (rest.endswith(("/", "/.")) and names[-1] != "**"):
        names.append("**")
    return "/".join(names)


def join(path: str, rest: str) -> str:
    """The reverse of `split`."""
    return f"{escape(path).rstrip('/')}/{rest}" if rest else escape(path)


def check(pattern: str) -> str:
    """Raises ValueError where the pattern passes a limit."""
    if len(encode(pattern)) > MAX_LENGTH:
        raise ValueError(f"the pattern is over the limit of {MAX_LENGTH} bytes")
    parts = fragments(pattern)
    if len(parts) - 1 > MAX_WILDCARDS:
        raise ValueError(f"the pattern has more than the limit of {MAX_WILDCARDS} wildcards")
    if any("\0" in part for part in parts):
        raise ValueError("no path or argument can hold a NUL byte")
    return pattern


def path_word(pattern: str) -> str:
    word = _flat(pattern)
    if ALL not in word:
        return word
    names = word.split("/")
    tail = ""
    while len(names) > 1 and names[-1] == ALL:
        names.pop()
        tail = BENEATH
    body = "".join(FOLDERS if name == ALL else name + "/" for name in names[:-1]) + names[-1]
    return body + tail if body else "/" + ALL


def text_word(pattern: str) -> str:
    """For a name or a message, in which `*` stands for any text."""
    return _flat(pattern).replace(NAME, ALL)


def argv_word(program: str, arguments: Sequence[str]) -> str:
    """Matches the program's path and each argument, with a NUL after each."""
    word = path_word(program).translate(_IN_PROGRAM) + "\0"
    for argument in arguments:
        word += ARGUMENTS if argument == "**" else _flat(argument).translate(_IN_ARGUMENT) + "\0"
    # Every subject ends in NUL, so a last `**` may take anything. That lets the walk stop there.
    return word.rstrip(ARGUMENTS) + ALL if word.endswith(ARGUMENTS) else word


@functools.lru_cache(4096)
def _flat(pattern: str) -> str:
    pieces = _PIECES.split(encode(pattern).decode("latin-1"))
    for index in range(1, len(pieces), 2):
        piece = pieces[index]
        if piece[0] == "*":
            pieces[index] = NAME if piece == "*" else ALL
        else:
            pieces[index] = chr(int(piece[2:], 16)) if piece[1] == "x" else piece[1]
    return "".join(pieces)
