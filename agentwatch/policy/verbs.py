"""What each verb implies, as the kernel's bits and as Landlock's rights."""

from agentwatch.core import landlock
from agentwatch.policy.bound import FileRule
from agentwatch.policy.tables import Bit

# The bit that grants an action, and the one that forbids it.
PAIRS = {
    "read": (int(Bit.ALLOW_READ), int(Bit.FORBID_READ)),
    "write": (int(Bit.ALLOW_WRITE), int(Bit.FORBID_WRITE)),
    "exec": (int(Bit.ALLOW_EXEC), int(Bit.FORBID_EXEC)),
    "connect": (int(Bit.ALLOW_CONNECT), int(Bit.FORBID_CONNECT)),
    "listen": (int(Bit.ALLOW_LISTEN), int(Bit.FORBID_LISTEN)),
}

# The verb that judges each op of an event.
OF_OP = {verb: verb for verb in PAIRS} | dict.fromkeys(
    ("delete", "rename", "link", "mkdir", "attr"), "write"
)

_GRANTS = {"write": ("write", "read", "listen"), "exec": ("exec", "read")}
_FORBIDS = {"read": tuple(PAIRS), "write": ("write", "listen")}
_OF_FILES_ONLY = {"read": int(Bit.FILE_FORBID_READ), "write": int(Bit.FILE_FORBID_WRITE)}

RIGHTS = {
    "read": landlock.READ | landlock.LIST,
    "write": landlock.READ | landlock.LIST | landlock.WRITE,
    "exec": landlock.READ | landlock.LIST | landlock.EXEC,
    "connect": 0,
    "listen": landlock.WRITE,  # binding makes the socket's file
}


def on_files(verb: str, forbid: bool) -> tuple[str, ...]:
    """All the verbs that a rule on files speaks for."""
    return (_FORBIDS if forbid else _GRANTS).get(verb, (verb,))


def file_bits(verb: str, forbid: bool) -> int:
    return sum(PAIRS[implied][forbid] for implied in on_files(verb, forbid))


def of_rule(rule: FileRule) -> tuple[str, ...]:
    if rule.only == "folders":
        return "write", "read"
    return tuple(verb for verb in on_files(rule.verb, rule.forbid) if verb not in rule.spared)


def bits_of(rule: FileRule) -> int:
    if rule.only == "folders":
        return int(Bit.FOLDER_WRITE)
    own = _OF_FILES_ONLY if rule.only else {}
    return sum(own.get(verb) or PAIRS[verb][rule.forbid] for verb in of_rule(rule))


def speaks_of(rule: FileRule, folder: bool) -> bool:
    return rule.only != ("files" if folder else "folders")
