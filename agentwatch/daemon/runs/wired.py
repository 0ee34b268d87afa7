"""Whether a policy fits the coding agent that a run is to wire."""

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import RUN_AGENTS
from agentwatch.policy.binding.tools.coding_agents import agents_of
from agentwatch.policy.compile.compiler import Compiled
from agentwatch.policy.judge.actions import ProgramStart
from agentwatch.policy.judge.scopes import Grant
from agentwatch.policy.judge.verdicts import judge


def check(compiled: Compiled, agent: str | None, audit: bool, has_warden: bool) -> list[str]:
    """The warnings. An agent runs its tool when a hook cannot start, so that is an error."""
    if not agent or audit:
        return []
    own = f"builtin:{agent}"
    verdict = judge([Grant(compiled.orchestrator)], ProgramStart(f"{RUN_AGENTS}/{agent}/gate"))
    if not verdict.allowed:
        raise AgentwatchError(
            f"{verdict.rule}: the agent could not start its hooks in {RUN_AGENTS}, so its tools "
            f"would be no calls. Extend {own}, and forbid no program there"
        )
    if own not in agents_of(compiled.bound):
        return [
            f"the policy does not extend {own}, which grants the agent its own files, and keeps "
            "calls from its settings and from git's hooks"
        ]
    return [] if has_warden else ["only a warden can refuse a key of git's settings that runs code"]
