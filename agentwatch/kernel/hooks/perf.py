"""Attaches a program to a tracepoint through perf."""

import contextlib
import os
import struct

from agentwatch.core.linux.syscalls import syscall
from agentwatch.kernel import libbpf

_CLOEXEC = 1  # for fsopen and fsmount
_CREATE = 6  # FSCONFIG_CMD_CREATE
_TYPE_TRACEPOINT, _DISABLED, _FD_CLOEXEC = 2, 1, 8
_ATTRIBUTES = struct.Struct("IIQ24xQ16x")  # type, size, config, flags
_BPF_PERF_EVENT = 41


def attach(program: int, tracepoint: str) -> int:
    """A link. The event names one CPU and is disabled, and yet its program runs on all."""
    attributes = _ATTRIBUTES.pack(_TYPE_TRACEPOINT, _ATTRIBUTES.size, _id(tracepoint), _DISABLED)
    event = syscall("perf_event_open", attributes, -1, 0, -1, _FD_CLOEXEC)
    try:
        link = libbpf.library().bpf_link_create(program, event, _BPF_PERF_EVENT, None)
        return libbpf.checked(link, "attaching a program")
    finally:
        os.close(event)


def _id(tracepoint: str) -> int:
    """From a tracefs that is mounted nowhere."""
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, system := syscall("fsopen", "tracefs", _CLOEXEC))
        syscall("fsconfig", system, _CREATE, None, None, 0)
        stack.callback(os.close, root := syscall("fsmount", system, _CLOEXEC, 0))
        with open(os.open(f"events/{tracepoint}/id", os.O_RDONLY, dir_fd=root), "rb") as file:
            return int(file.read())
