"""The thread that answers a run's proxy."""

import contextlib
import dataclasses
import logging
import socket
import threading

from agentwatch.core import wire
from agentwatch.core.errors import AgentwatchError
from agentwatch.daemon.network.egress.desk import NameBook, ProxyDesk
from agentwatch.daemon.recording.journal import Journal
from agentwatch.daemon.state.live import LiveRun
from agentwatch.kernel.engine import Engine

_log = logging.getLogger(__name__)

_LAST_NOTES = 5.0  # seconds
_FAULT = {"refusal": [500, "the daemon has failed on this request; see its log"]}


class ProxyAttendant:
    def __init__(
        self, path: str, engine: Engine, journal: Journal, run: LiveRun, names: NameBook
    ) -> None:
        assert engine.diversions
        self._run, self._entry = run, engine.diversions.proxies[run.slot]
        self._desk = ProxyDesk(engine, engine.diversions, journal, run, names)
        self._line = socket.socket(socket.AF_UNIX)
        self._thread = threading.Thread(target=self._serve, args=(path,), name="proxy", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """What the proxy has said so far goes on record."""
        with contextlib.suppress(OSError):
            self._line.shutdown(socket.SHUT_RD)
        self._thread.join(_LAST_NOTES)
        self._line.close()

    def _serve(self, path: str) -> None:
        secrets = [dataclasses.astuple(each) for each in self._run.secrets.held]
        with contextlib.suppress(OSError, AgentwatchError):
            wire.at_path(self._line.connect, path)
            wire.send(self._line, {"greeting": {"secrets": secrets}})
            inbox = wire.Inbox(self._line, 1 << 16)
            while True:
                if (reply := self._answer(inbox.receive())) is not None:
                    with contextlib.suppress(BrokenPipeError):  # notes may still follow
                        wire.send(self._line, reply)
        # Anyone could take a dead proxy's ports.
        if self._entry.run == self._run.no:
            self._entry.port4 = self._entry.port6 = 0
        self._desk.give_up()

    def _answer(self, message: wire.Message) -> wire.Message | None:
        try:
            return self._desk.answer(message)
        except Exception:
            _log.exception("cannot answer the proxy of run %s", self._run.id)
            return _FAULT if self._desk.is_question(message) else None
