"""Which events are only a program getting started, and so are folded away."""

import errno
import re

from agentwatch.core.layout import RUN_PYTHON, RUN_TMP
from agentwatch.records.event import APPROVED, Event

# A library is known by its folder, not by its suffix: naming a file `notes.so` must not hide it.
_PLACES = re.compile(
    r"(/usr(/local)?)?/lib(32|64|exec)?(/|$)"
    r"|/usr(/local)?/share/(locale|zoneinfo|terminfo|i18n)"
    r"|/etc/(ld\.so\.|localtime$|locale\.alias$|nsswitch\.conf$|gai\.conf$|host\.conf$)"
    rf"|{RUN_PYTHON}(/|$)"
    r"|.*/(lib/python\d[\d.]*t?|site-packages|dist-packages|node_modules|__pycache__)(/|$)"
)
_LOADER_RULES = ("builtin:system", "builtin:python")
_WORTH_SEEING = ("/etc/passwd", RUN_TMP + "/")  # although those rules grant them
_PYTHON_PROBES = ("._pth", "/pybuilddir.txt", "/pyvenv.cfg", ".pyc")
_SINKS = ("/dev/null", "/dev/tty")


def is_loading(event: Event) -> bool:
    if event.is_breach or event.labels or event.rule == APPROVED:
        return False
    op, path = event.op, event.path or ""
    if op == "read" and event.errno == errno.ENOENT and path.endswith(_PYTHON_PROBES):
        return True
    if op == "read" and not path.startswith(_WORTH_SEEING) and not event.temporary:
        return (event.rule or "").startswith(_LOADER_RULES) or bool(_PLACES.match(path))
    if op == "syscall":  # a library finding out what the kernel has
        return event.errno == errno.ENOSYS
    if op == "exec":  # a search along PATH
        return event.errno == errno.ENOENT
    if op == "connect":  # glibc asking for a name cache that is not there
        return event.outcome == "failed" and path.endswith("/nscd/socket")
    return op == "write" and path in _SINKS
