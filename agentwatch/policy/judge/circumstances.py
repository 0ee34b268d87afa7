"""What a rule may know of a call beside its tool, role and arguments."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from agentwatch.core.party import NOBODY, Party

MAX_ENTRIES = 1000
PENDING = "pending"  # the decision of a call while it waits for a person

Deed = tuple[str, str | None, str]  # an earlier call's tool, role and decision
Tally = Counter[Deed]


class Circumstances(NamedTuple):
    party: Party = NOBODY
    # The session's earlier calls. It raises ValueError rather than leave any out.
    tally: Callable[[], Tally] = Counter

    def history(self) -> list[dict[str, Any]]:
        counts = +self.tally()
        if len(counts) > MAX_ENTRIES:
            raise ValueError(f"the session's history has over {MAX_ENTRIES:,} entries")
        return [
            {
                "tool": tool,
                "role": role,
                "decision": decision,
                "count": counts[tool, role, decision],
            }
            for tool, role, decision in sorted(
                counts, key=lambda deed: (deed[0], deed[1] or "", deed[2])
            )
        ]


UNKNOWN = Circumstances()


def deed(tool: str, role: str | None, decision: str) -> Deed:
    """With the role as a rule sees it."""
    return tool, (role or "").strip() or None, decision


def rows_of(tally: Tally) -> list[tuple[str, str | None, str, int]]:
    return [(*what, calls) for what, calls in tally.items() if calls]


def tally_of(rows: Iterable[Any]) -> Tally:
    """From rows of a tool, a role, a decision and a count."""
    tally = Tally()
    for tool, role, decision, count in rows:
        tally[deed(tool, role, decision)] += count
    return tally
