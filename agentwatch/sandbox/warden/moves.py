"""Whether a folder may move: nothing in it may come under other verdicts by that."""

from agentwatch.kernel import questions as q
from agentwatch.kernel.questions import KernelJudge, Subject
from agentwatch.sandbox.warden import trees
from agentwatch.sandbox.warden.holds.task import PATH_MAX


def may_move(judge: KernelJudge, tid: int, old: Subject, new: Subject) -> bool:
    """The judge records a refusal under the name that it is for. It also says which subfolders
    the rules could tell apart, so most of a tree is never listed."""
    pending = [b""]
    while pending:
        inner = pending.pop()
        for name, is_folder in trees.listing(old.fd, (old.name or b"") + inner):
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
