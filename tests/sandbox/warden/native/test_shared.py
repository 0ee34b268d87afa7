"""The Python side against `native/`, as a C compiler lays that out."""

import ctypes
import subprocess
from pathlib import Path

import pytest

from agentwatch.core.linux import syscalls
from agentwatch.sandbox.warden import fanotify, ignoring, notifications
from agentwatch.sandbox.warden.native import covering, fresh, shared
from agentwatch.undo.keeping import journal
from agentwatch.undo.steps import Step, StepKind

NATIVE = Path(__file__).parents[4] / "native"
SYSCALLS = (
    *("openat", "openat2", "mkdirat", "unlinkat", "renameat2", "ioctl", "capset", "bpf"),
    *("fchmod", "fchmodat", "fchown", "fchownat", "utimensat", "renameat", "linkat", "symlinkat"),
    *("sendmsg", "fcntl", "ftruncate", "fallocate", "getdents64"),
    *("inotify_add_watch", "fanotify_mark"),
)


def test_the_library_has_been_built():
    assert shared.library is not None


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_both_sides_agree_on_every_layout_and_constant(machine):
    facts = {
        "sizeof(struct shared)": ctypes.sizeof(shared.SharedState),
        "sizeof(struct fresh)": fresh.FRESH.size,
        "sizeof(struct closed)": fresh.CLOSED.size,
        "sizeof(struct hold)": notifications.NOTIFICATION.size,
        "sizeof(struct step)": len(journal.pack(Step(StepKind.END, 0, (), b""))),
        "sizeof(struct statx)": 256,
        "sizeof(struct covered)": covering.COVERED.size,
        "NEW_NAMES": ignoring.NEW_NAMES,
    }
    for field, _ in shared.SharedState._fields_:
        offset = getattr(shared.SharedState, field).offset
        facts[f"__builtin_offsetof(struct shared, {field})"] = offset
    facts |= {name: value for name, value in vars(shared).items() if type(value) is int}
    for name in ("CREATE", "LINK", "DELETE", "RENAME", "WRITE", "OPEN", "ATTRIBUTES"):
        facts[f"STEP_{name}"] = StepKind[name]
    for name in ("OPEN_PERM", "ON_CHILD", "ON_FOLDER", "ADD_IGNORE_MARK"):
        facts[name] = getattr(fanotify, name)
    for name in SYSCALLS:
        facts[f"SYS_{name.upper()}"] = syscalls.number(name, machine)
    source = '#include "warden.c"\n' + "".join(
        f'_Static_assert({name} == {int(value)}, "{name}");\n' for name, value in facts.items()
    )
    command = ["clang", f"--target={machine}-linux", "-ffreestanding", "-c", "-o", "/dev/null"]
    done = subprocess.run(
        [*command, f"-I{NATIVE}", "-xc", "-"], input=source, text=True, capture_output=True
    )
    assert done.returncode == 0, done.stderr
