"""When the daemon leaves, and what becomes of its runs then."""

import threading
import time
from collections.abc import Callable

from agentwatch.daemon.runs.registry import KILLED_EXIT_CODE, Runs
from agentwatch.daemon.state.live import LiveRun

SUPERVISOR_GRACE = 5.0  # seconds for a supervisor to come and report its run's exit code


class Lifetime:
    """A transient daemon leaves once it has no run, no connection holds it, and it is not busy."""

    def __init__(self, runs: Runs, transient: bool, is_busy: Callable[[], bool]) -> None:
        self._runs, self._is_busy = runs, is_busy
        self.transient = transient
        self.holds = 0
        self.was_held = False
        self.leaving = threading.Event()

    def hold(self) -> bool:
        """Keeps the daemon up until `let_go`. False if it is leaving already."""
        with self._runs.lock:
            if self.leaving.is_set():
                return False
            self.holds += 1
            self.was_held = True
            return True

    def let_go(self) -> None:
        with self._runs.lock:
            self.holds -= 1

    def leave(self) -> None:
        self.leaving.set()

    def leave_if_unneeded(self) -> bool:
        with self._runs.lock:
            if self.transient and not self.holds and not self._runs.live and not self._is_busy():
                self.leave()
                return True
        return False

    def stop_runs(self, grace: float = SUPERVISOR_GRACE, runs: list[LiveRun] | None = None) -> None:
        """Kills these runs, or all. If a supervisor does not report in time, records the end."""
        running = runs or list(self._runs.live.values())
        for run in running:
            if not (run.attachment and run.ending):  # then its processes are free
                run.cgroup.kill()
        deadline = time.monotonic() + grace
        for run in running:
            left = 0 if run.attachment else deadline - time.monotonic()  # it has no supervisor
            if not run.finished.wait(max(0, left)):
                self._runs.finish(run, KILLED_EXIT_CODE)
