"""From recorded runs to a policy: what each call needed, folded, and written for a reader."""

from collections.abc import Sequence
from typing import NamedTuple

from agentwatch.authoring.history import History
from agentwatch.authoring.learn import policy_text, roles
from agentwatch.authoring.learn.needs import gather
from agentwatch.policy.language import load

__all__ = ["Learned", "learn_from"]


class Learned(NamedTuple):
    text: str
    withheld: int  # how many things are listed for review


def learn_from(histories: Sequence[History], *, pin: bool = False) -> Learned:
    """Raises PolicyError rather than give a policy that is over a limit."""
    evidence = gather(histories)
    text = policy_text.write(
        evidence, [history.run for history in histories], roles.templates(histories), pin
    )
    histories[0].compiled(load.load_text(text, "the learned policy", histories[0].machine.cwd))
    return Learned(text, len(evidence.review))
