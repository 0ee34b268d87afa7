"""One start of the link: who asks, for which agent, and what that agent has reported so far."""

from collections.abc import Callable
from typing import NamedTuple

from agentwatch.agents.base import CodingAgent, HookEvent
from agentwatch.core.client import of_parties
from agentwatch.core.errors import AgentwatchError, Blocked
from agentwatch.core.party import NOBODY, Party
from agentwatch.core.tracing.traceparent import VARIABLE
from agentwatch.core.wire import Message
from agentwatch.daemon.agents.conversations import Conversation
from agentwatch.daemon.agents.orders import LinkRequest
from agentwatch.daemon.calls import requests
from agentwatch.daemon.calls.open_calls import Calls
from agentwatch.daemon.calls.requests import AgentTerms
from agentwatch.daemon.runs.registry import Runs
from agentwatch.daemon.state.live import LiveRun


class LinkVisit(NamedTuple):
    runs: Runs
    calls: Calls
    run: LiveRun
    pid: int
    request: LinkRequest
    agent: CodingAgent
    conversation: Conversation
    is_sealed: bool  # the agent itself runs in a call
    has_left: Callable[[], bool]

    def begin(self, event: HookEvent, terms: AgentTerms) -> Message:
        """The answer on a call that may run, once any person has had their say. Raises Blocked."""
        role = self.conversation.roles.pop(event.id or "", event.role)
        message = {"tid": self.request.tid, "tool": event.tool, "id": event.id, "role": role}
        message["traceparent"] = self.request.env.get(VARIABLE)
        self.conversation.session = event.session or self.conversation.session
        message |= of_parties(NOBODY, Party.of(self.conversation.session))
        with self.calls.recording_limits(self.run, self.pid, message):
            request = requests.parse_begin(message | {"args": event.args})._replace(terms=terms)
            answer = self.calls.admit(self.run, self.pid, request)
        while answer.get("pending"):
            if self.has_left() and (call := self.run.open.get(answer["uid"])):
                self.calls.close(self.run, call, "blocked")
            answer = self.calls.wait(self.run, 0 if terms.reach else self.pid, answer)
        if answer["blocked"]:
            raise Blocked(answer["reason"], event.tool, answer["id"])
        return answer

    def stop_run(self, why: str) -> AgentwatchError:
        """For wiring that has failed. `run` tells the user."""
        text = f"the wiring of {self.agent.title} has failed: {why}"
        if not self.is_sealed:
            self.run.fault = f"the run was stopped, as {text}"
            self.run.cgroup.kill()
        return AgentwatchError(text)
