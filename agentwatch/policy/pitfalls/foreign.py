"""The syntax of shells, regular expressions, .gitignore and Windows, which is only text here."""

import re
import unicodedata

_ESCAPE = re.compile(r"\\x[0-9a-fA-F]{2}|\\[\\*{$~]")
_JOINER = re.compile(r"(?<=[^\x00-\x7f])[\u200c\u200d](?=[^\x00-\x7f])")  # in emoji and Persian
_WILDCARDS = "the only wildcards are `*` and `**`"
_IN_ANY_PATTERN = (
    (r"\[[^\]]+\]", rf"`[` is an ordinary character; {_WILDCARDS} (write `\x5b` to mean it)"),
    (r"\?", rf"`?` is an ordinary character; {_WILDCARDS} (write `\x3f` to mean it)"),
    (r"\w\|[\w.-]|^\^|\w\$$|\\\.", f"it is no regular expression; {_WILDCARDS}"),
    (r"\{[^{}]*,[^{}]*\}", "braces list no alternatives; write each by itself"),
)
_IN_A_PATH = (
    (r"^/[/*] ", "a comment starts with `#`"),
    (r"^!", "`!` negates nothing; put the path under the `except` of a rule"),
    (r"\$[{(A-Za-z_]|%\w+%", "environment variables are not expanded"),
    (
        r"^[A-Za-z]:[\\/]|\\(?!\.\w+\$?$)",
        "folders are separated by `/`, and `\\` escapes only `*{$~`",
    ),
    (r"^file:/", "write the path without `file://`"),
    (r"^['\"`]|['\"`\u201d\u2019]$", "the quotes are part of the name"),
    (r"[,;]$|[,;: ] ?(- )?(~|\.{0,2}/|\*\*|\.\w)", "it is one path; write a list as `[a, b]`"),
    (r"^-[~./*]", "put a space after the `-` of a list's item"),
    (r"\S# ", "put a space before the `#` of a comment"),
    (
        r"^\uff5e|^\u02dc|[\uff0a\uff0e\uff0f\u2217\u2215]",
        "it has a look-alike of `~`, `*`, `.` or `/`",
    ),
)


def in_path(text: str) -> str | None:
    """Why a path, or some of its names, would not match what it seems to."""
    return unseen(text) or _first(_IN_A_PATH + _IN_ANY_PATTERN, text)


def in_argument(text: str) -> str | None:
    return unseen(text) or _first(_IN_ANY_PATTERN, text)


def unseen(text: str) -> str | None:
    """A character that the author probably does not know to be there."""
    for char in _JOINER.sub("", text):
        if not char.isprintable():
            name = unicodedata.name(char, "").lower()
            cause = f" ({name})" if name else ", from a `\\` in double quotes or a block of text"
            return f"it holds the invisible character U+{ord(char):04X}{cause}"
    if unicodedata.normalize("NFC", text) != text:
        return "it has an accent as a separate character, as macOS stores them"
    if re.search("[\uff21-\uff3a\uff41-\uff5a]", text):
        return "it has full-width letters"
    return "it begins or ends with a space" if text != text.strip() else None


def _first(signs: tuple[tuple[str, str], ...], text: str) -> str | None:
    bare = _ESCAPE.sub("_", text)  # what is escaped is meant
    return next((why for sign, why in signs if re.search(sign, bare)), None)
