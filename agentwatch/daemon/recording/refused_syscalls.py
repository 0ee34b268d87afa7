"""Syscalls that failed as the run's seccomp filter makes them fail.

The kernel side reports every such failure. The filter itself says which of them were its doing.
"""

import struct

from agentwatch.core.linux import syscalls
from agentwatch.daemon.recording.details import Details
from agentwatch.kernel import abi
from agentwatch.kernel.abi import RawAction
from agentwatch.policy.bound import GUARD
from agentwatch.sandbox import seccomp

_CALL = struct.Struct("4Q")  # the number, and the arguments that the filter may read
_AS_TAMPERING = {
    "op": abi.OPS.index("tamper"),
    "outcome": abi.OUTCOMES.index("denied"),
    "flags": abi.E_BREACH | abi.E_FORBIDDEN | abi.E_PREVENTED,
}


def recognise(action: RawAction, text: bytes) -> tuple[RawAction, Details] | None:
    """The event as it is to be stored. None if the filter let the syscall through."""
    number, *arguments = _CALL.unpack(text)
    if seccomp.error_for(number, arguments) != action.error:
        return None
    name = syscalls.name(number) or str(number)
    is_breach = seccomp.is_tampering(name, arguments)
    found = Details(is_breach, GUARD if is_breach else None, extra={"syscall": name})
    return action._replace(**_AS_TAMPERING) if is_breach else action, found
