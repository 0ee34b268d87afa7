"""What a gateway may ask on the operator's socket."""

from agentwatch.core.client import CallOutcome
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.wire import Message
from agentwatch.daemon.api.parts import DaemonParts
from agentwatch.daemon.network.egress import diverting
from agentwatch.daemon.state.live import LiveRun

_RESULT = ("result_sha256", "signals", "labels", "result", "result_cut")


class GatewayConnection:
    def __init__(self, daemon: DaemonParts) -> None:
        self._daemon = daemon
        self._intents = daemon.calls.intents
        self._opened = False

    def handle(self, op: str, message: Message) -> Message:
        if op == "gateway_open":
            for sha256, text in message["policies"].items():
                self._daemon.journal.add("policy", {"sha256": sha256, "text": text}, must=True)
            self._opened = True
        elif not self._opened:
            return {"stranger": True}  # this daemon may never have seen the gateway's policies
        elif op == "gateway_client":
            self._intents.watch(run := self._run(message["cgroup"]))
            return {"run": run and run.id, "session": run and run.start.get("session")}
        elif op == "gateway_history":
            return self._intents.history(self._run(message["cgroup"]), message["session"])
        elif op == "gateway_begin":
            return self._intents.begin(self, self._run(message["cgroup"]), message)
        elif op == "gateway_approval":
            return self._intents.state(message["uid"])
        elif op == "gateway_end":
            result = {key: message[key] for key in _RESULT if key in message}
            unfinished: CallOutcome = "blocked" if message.get("blocked") else "killed"
            self._intents.end(message["uid"], "returned" if result else unfinished, result)
        else:
            raise AgentwatchError(f"this daemon knows no request {op!r}; restart it")
        return {}

    def close(self) -> None:
        if self._opened:
            self._intents.end_all(owner=self)

    def _run(self, cgroup: int | None) -> LiveRun | None:
        runs = list(self._daemon.runs.live.values())
        return next((run for run in runs if cgroup in diverting.cgroup_ids(run)), None)
