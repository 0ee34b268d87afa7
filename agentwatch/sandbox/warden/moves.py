"""Whether a folder may move: nothing in it may come under other verdicts by that."""

import os

from agentwatch.kernel import questions as q
from agentwatch.kernel.questions import KernelJudge, Subject
from agentwatch.sandbox.warden.holds.task import PATH_MAX
from agentwatch.sandbox.warden.stand_in import with_reserve


def may_move(judge: KernelJudge, tid: int, old: Subject, new: Subject) -> bool:
    """The judge records a refusal under the name that it is for. It also says which subfolders
    the rules could tell apart, so most of a tree is never listed."""
    pending = [b""]
    while pending:
        inner = pending.pop()
        # The task could otherwise hide a file from this by closing its folder.
        for name, is_folder in with_reserve(_listing, old.fd, (old.name or b"") + inner):
            rest = b"%s/%s" % (inner, name)
            before, after = (
                Subject(fd, ((top or b"") + rest)[:PATH_MAX]) for fd, top in (old, new)
            )
            flags = q.Q_FOLDER_MOVES if is_folder else 0
            answer = judge.ask(q.ASK_MOVED, tid, before, after, q.OP_RENAME, flags)
            if not answer:
                return False
            if answer & q.A_LOOK_INSIDE:
                pending.append(rest)
    return True


def _listing(parent: int, path: bytes) -> list[tuple[bytes, bool]]:
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        with os.scandir(fd) as entries:
            return [(os.fsencode(e.name), e.is_dir(follow_symlinks=False)) for e in entries]
    finally:
        os.close(fd)
