"""Settles a call's session and user. The kernel says who asks, and so who may name them."""

from agentwatch.core.party import NOBODY, Party
from agentwatch.daemon.state.live import LiveRun
from agentwatch.kernel import abi


def of_call(run: LiveRun, task: abi.Task | None, named: Party, framework: Party) -> Party:
    """`named` is what the program has said, and `framework` what an adapter has found."""
    of_run = Party(run.start.get("session"))
    if task is None or task.run != run.no:
        return of_run
    if task.server:
        served = (call for call in list(run.open.values()) if call.server == task.server)
        if call := next(served, None):
            return call.party
    if task.seal or task.server:
        seal = run.calls.get(task.seal)
        return seal.party if seal else of_run
    # An agent that runs as another's tool often gets a fresh session from its framework.
    outer = run.calls.get(task.call)
    around = outer.party if outer else NOBODY
    if outer and outer.uid in run.open:
        return named.over(around).over(of_run).over(framework)
    return named.over(of_run.over(framework) if any(framework) else around.over(of_run))
