"""Where the keeper hears that a call begins or ends, and that the run has ended.

From the daemon: {open: the numbers of the open calls, ended: a number or null, claims: those
of the calls that are inferred}, answered by {}.
"""

import contextlib
import socket
import threading
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from agentwatch.core import wire
from agentwatch.kernel.questions import KernelJudge
from agentwatch.policy.undo_rules import UndoRules
from agentwatch.sandbox.plan import Plan
from agentwatch.sandbox.warden.keeper.deeds import Keeper
from agentwatch.sandbox.warden.keeper.stash import Stash
from agentwatch.sandbox.warden.native.turn import TurnLock
from agentwatch.undo.keeping.claims import PathClaim
from agentwatch.undo.keeping.shelves import Shelf

_SIGN_OF_LIFE = 1.0  # seconds


class UndoDesk:
    def __init__(self, plan: Plan, run_id: str, stored: wire.Message, judge: KernelJudge) -> None:
        rules = UndoRules.from_json(stored)
        self._stash = Stash(Shelf(plan.layout, run_id), rules.max_size, plan.who)
        self.keeper = Keeper(self._stash, rules, judge)
        self._daemons = socket.socket(socket.AF_UNIX)
        wire.at_path(self._daemons.bind, plan.layout.keeper_socket(run_id))
        self._daemons.listen()

    def serve(self, turn: TurnLock) -> NoReturn:
        while True:
            with self._daemons.accept()[0] as daemon, contextlib.suppress(ConnectionError):
                news = wire.receive(daemon)
                with turn:
                    self.keeper.take_claims([PathClaim(*each) for each in news.get("claims", ())])
                    self.keeper.look(news["open"], news["ended"], partial(_answer, daemon))

    def end(
        self, start: Callable[[Callable[[], None]], object], still_busy: Callable[[], None]
    ) -> None:
        """`start` has a thread that is the agent's equal run its argument."""
        done = threading.Event()

        def finish() -> None:
            self.keeper.end()
            done.set()

        start(finish)
        looks = 0
        while not done.wait(_SIGN_OF_LIFE):
            if looks != (looks := self.keeper.spans.looks):
                still_busy()
        self._stash.close()


def _answer(daemon: socket.socket) -> None:
    with contextlib.suppress(ConnectionError):
        wire.send(daemon, {})
