"""Serves the link: as a hook, a shell, the program that starts an agent, and `agentwatch call`."""

import contextlib
import logging
import os
import select
import socket

from agentwatch.agents.base import Surroundings
from agentwatch.agents.known import AGENTS
from agentwatch.core.errors import AgentwatchError, Blocked
from agentwatch.core.layout import RUN_AGENTS, Layout
from agentwatch.core.wire import Message
from agentwatch.daemon.agents import commands, hooks, orders, shells
from agentwatch.daemon.agents.conversations import Conversation
from agentwatch.daemon.agents.orders import LinkEnding, LinkRequest, Orders
from agentwatch.daemon.agents.visit import LinkVisit
from agentwatch.daemon.calls import requests
from agentwatch.daemon.calls.open_calls import Calls
from agentwatch.daemon.runs.registry import Runs
from agentwatch.daemon.state import saved
from agentwatch.daemon.state.live import LiveRun
from agentwatch.kernel.engine import Engine

_log = logging.getLogger(__name__)

# By the link's name. With 2 a hook blocks its tool. Any other name stands for a shell.
_FAILED = {"gate": 2, "note": 0, "launch": 125}
_CANNOT_RUN = 126
_MAX_ROLES = 1024


class AgentDesk:
    def __init__(self, layout: Layout, engine: Engine, runs: Runs, calls: Calls) -> None:
        self._layout, self._engine, self._runs, self._calls = layout, engine, runs, calls
        self._conversations: dict[str, dict[int, Conversation]] = {}  # by run, then by seal

    def forget(self, run_id: str) -> None:
        self._conversations.pop(run_id, None)

    def serve(self, run: LiveRun, pid: int, data: bytes, peer: socket.socket) -> bytes:
        role = ""
        try:
            request = orders.parse(data)
            if isinstance(request, LinkEnding):
                return shells.end(self._calls, run, pid, request).packed()
            if request.name in commands.REQUESTS:
                return commands.serve(self._calls, run, pid, request, peer)
            name, role = _purpose(request)
            return self._answer(self._visit(run, pid, request, name, peer), role).packed()
        except Blocked as blocked:
            text = f"{blocked}. Trying again will not help; go on without it."
        except AgentwatchError as error:
            text = f"agentwatch: {error}"
        except Exception as error:
            _log.exception("a request of the link failed")
            text = f"agentwatch: the daemon failed on this request: {error!r}"
        return Orders().say(text).exit(_FAILED.get(role, _CANNOT_RUN)).packed()

    def take_role(self, run: LiveRun, pid: int, message: Message) -> Message:
        """From `agentwatch hook --role`, for a call that is about to begin."""
        tid = message.get("tid")
        roles = self._conversation(run, self._seal(run, pid, tid if type(tid) is int else 0)).roles
        call_id, role = requests.name(message, "id"), requests.name(message, "role")
        if call_id and role:
            roles[call_id] = role
        if len(roles) > _MAX_ROLES:
            roles.pop(next(iter(roles)), None)
        return {}

    def _visit(
        self, run: LiveRun, pid: int, request: LinkRequest, name: str, peer: socket.socket
    ) -> LinkVisit:
        if name not in AGENTS or not run.agent:
            raise AgentwatchError(f"{request.name} is for `agentwatch run` to set up")
        seal, hang_up = self._seal(run, pid, request.tid), select.poll()
        hang_up.register(peer, select.POLLRDHUP)
        conversation = self._conversation(run, seal)
        return LinkVisit(
            self._runs,
            self._calls,
            run,
            pid,
            request,
            AGENTS[name],
            conversation,
            bool(seal),
            lambda: bool(hang_up.poll(0)),
        )

    def _seal(self, run: LiveRun, pid: int, tid: int) -> int:
        task = self._engine.task(pid, tid) if 0 < tid < 1 << 31 else None
        if task is None or task.run != run.no:
            raise AgentwatchError(f"thread {tid} is not one of the asking process")
        return int(task.seal)

    def _conversation(self, run: LiveRun, seal: int) -> Conversation:
        with run.lock:
            known = self._conversations.setdefault(run.id, {})
            for ended in [no for no in known if no and no not in run.calls]:
                del known[ended]
            return known.setdefault(seal, Conversation())

    def _answer(self, visit: LinkVisit, role: str) -> Orders:
        if role == "launch":
            return _launch(visit)
        if role not in ("gate", "note"):
            return shells.start(visit, role)
        if not visit.run.is_heard:
            with visit.run.lock:
                visit.run.is_heard = visit.conversation.is_whole = True
                with contextlib.suppress(AgentwatchError):  # a full disk; the gate will say so
                    saved.save(self._layout, visit.run)
        return hooks.answer(visit)


def _purpose(request: LinkRequest) -> tuple[str, str]:
    """The agent's name, and the link's."""
    if request.name == "preloaded":
        return "codex", request.name
    is_script = request.argv[:1] and request.argv[0].endswith("/launch")
    path = request.argv[0] if is_script else request.name
    return path.removeprefix(RUN_AGENTS + "/").partition("/")[0], os.path.basename(path)


def _launch(visit: LinkVisit) -> Orders:
    """The link is a script's interpreter here, and the agent's program its argument."""
    _, program, _, *args = visit.request.argv
    run, env = visit.run, visit.request.env
    if run.view is None:
        raise AgentwatchError("the run's mounts are gone")
    around = Surroundings(os.readlink(f"/proc/{visit.pid}/cwd"), env, run.view.read)
    launch, answer = visit.agent.launch(args, around), Orders()
    for warning in launch.warnings:
        answer.say(f"agentwatch: warning: {warning}")
    return answer.start(program, [program, *launch.args], env | launch.env)
