"""Steps in a file, which only grows. It is binary, as a warden writes it while a task waits."""

import stat
import struct
from collections.abc import Iterator
from typing import NamedTuple

from agentwatch.core.errors import AgentwatchError
from agentwatch.undo.steps import FileState, Loss, Step, StepKind

MAGIC = b"agentwatch undo 1\n"

# The kind, the loss, the numbers of calls and of bytes in the two paths, and the time. Then come
# two states, the calls and the paths. A state that is absent is all zeros.
_HEAD = struct.Struct("<BBHHHq")
_STATE = struct.Struct("<IIIIQQQq32sI")
_FIXED = _HEAD.size + 2 * _STATE.size
_OUTLINE = struct.Struct(f"<BBHHH8xI{_STATE.size - 4}xI")
NO_STEPS = len(MAGIC) + _FIXED  # the size of a journal that holds only END
_NO_STATE, _NO_HASH = bytes(_STATE.size), bytes(32)
OPENS = {StepKind.OPEN: StepKind.WRITE, StepKind.OPEN_TO_APPEND: StepKind.APPEND}


class StepLog(NamedTuple):
    steps: list[Step]
    ended: bool  # if not, its writer is still at work, or was killed


class StepOutline(NamedTuple):
    kind: int
    loss: int
    mode: int  # from before the step, or else from after it
    path: bytes
    other: bytes
    start: int
    end: int


def pack(step: Step) -> bytes:
    kind, time, calls, path, before, after, other, loss, extended = step
    return b"".join(
        (
            pack(Step(StepKind.EXTENDED, time, (), path, other=extended)) if extended else b"",
            _HEAD.pack(kind, loss, len(calls), len(path), len(other), time),
            _pack_state(before),
            _pack_state(after),
            struct.pack(f"<{len(calls)}I", *calls),
            path,
            other,
        )
    )


def unpack(data: bytes, at: int = 0) -> Iterator[tuple[Step, int]]:
    """Each whole step as it was written, and where it ends."""
    extended = b""
    while at + _FIXED <= len(data):
        kind, loss, count, path_size, other_size, time = _HEAD.unpack_from(data, at)
        path = at + _FIXED + 4 * count
        other = path + path_size
        end = other + other_size
        if end > len(data) or not kind:  # a power cut can leave zeros
            return
        calls = struct.unpack_from(f"<{count}I", data, at + _FIXED)
        before = _unpack_state(data, at + _HEAD.size)
        after = _unpack_state(data, at + _HEAD.size + _STATE.size)
        first, second, at = data[path:other], data[other:end], end
        if kind == StepKind.EXTENDED:
            extended = second
            continue
        yield (
            Step(StepKind(kind), time, calls, first, before, after, second, Loss(loss), extended),
            end,
        )
        extended = b""


def outlines(data: bytes) -> Iterator[StepOutline]:
    """Of a whole journal. It is several times as fast as `unpack`."""
    at, size = len(MAGIC), len(data)
    while at + _FIXED <= size:
        kind, loss, count, path_size, other_size, before, after = _OUTLINE.unpack_from(data, at)
        path = at + _FIXED + 4 * count
        other = path + path_size
        end = other + other_size
        if end > size or not kind:
            return
        yield StepOutline(kind, loss, before or after, data[path:other], data[other:end], at, end)
        at = end


def read(path: str) -> StepLog:
    with open(path, "rb") as file:
        data = file.read()
    if not MAGIC.startswith(data[: len(MAGIC)]):
        raise AgentwatchError(f"{path} is damaged, or was written by a later release")
    return parse(data, len(MAGIC))


def parse(data: bytes, at: int = 0) -> StepLog:
    """Writes that changed nothing are left out. Those still under way come last, with no hash."""
    steps, ended = [], False
    under_way: dict[tuple[int, int], Step] = {}
    for step, _ in unpack(data, at):
        file_id = (step.before.device, step.before.inode) if step.before else (0, 0)
        if step.kind in OPENS:
            under_way[file_id] = step._replace(kind=OPENS[step.kind])
        elif step.kind is StepKind.END:
            ended = True
        else:
            if step.kind in OPENS.values():
                under_way.pop(file_id, None)
            elif step.kind in (StepKind.RENAME, StepKind.EXCHANGE) and under_way:
                _follow(step, under_way)
            if not changes_nothing(step):
                steps.append(step)
    for step in under_way.values():
        steps.append(step._replace(after=step.before and step.before._replace(sha256=None)))
    return StepLog(steps, ended)


def _follow(move: Step, under_way: dict[tuple[int, int], Step]) -> None:
    """A file that is being written has moved, or a folder that holds some."""
    moved = [state for state in (move.before, move.after) if state]
    ways = [(move.path, move.other), (move.other, move.path)][: len(moved)]
    is_folder = any(stat.S_ISDIR(state.mode) for state in moved)
    for file_id in list(under_way) if is_folder else {(s.device, s.inode) for s in moved}:
        step = under_way.get(file_id)
        for old, new in ways:
            if step and (step.path + b"/").startswith(old + b"/"):
                under_way[file_id] = step._replace(path=new + step.path[len(old) :])


def changes_nothing(step: Step) -> bool:
    before, after = step.before, step.after
    if before is None or after is None or before.mode != after.mode:
        return False
    if step.kind is StepKind.APPEND:
        return before.size == after.size and after.sha256 is not None
    return (
        step.kind is StepKind.WRITE and before.sha256 is not None and before.sha256 == after.sha256
    )


def _pack_state(state: FileState | None) -> bytes:
    if state is None:
        return _NO_STATE
    digest = bytes.fromhex(state.sha256) if state.sha256 else _NO_HASH
    return _STATE.pack(*state[:-2], digest, state.moved)


def _unpack_state(data: bytes, at: int) -> FileState | None:
    *status, digest, moved = _STATE.unpack_from(data, at)
    sha256 = None if digest == _NO_HASH else digest.hex()
    return FileState._make((*status, sha256, moved)) if status[0] else None
