"""Stops a run for which the kernel may have skipped a hook, and says so on its record."""

import threading

from agentwatch.daemon.recording import gaps
from agentwatch.daemon.recording.journal import Journal
from agentwatch.daemon.state.live import LiveRun
from agentwatch.kernel.engine import Engine
from agentwatch.kernel.hooks import preemption


class SkipGuard:
    """A run's spooler keeps the same watch, and leaves word in its ring."""

    def __init__(self, engine: Engine, journal: Journal, runs: dict[int, LiveRun]) -> None:
        self._feeds, self._journal, self._runs = engine.feeds, journal, runs
        self._watch = preemption.SkipWatch(engine.programs)
        self._lock = threading.Lock()

    def look(self) -> None:
        with self._lock:
            runs = list(self._runs.values())
            missed = self._watch.suspects([run.cgroup for run in runs])
            for run in runs:
                feed = self._feeds.of(run.no)
                if run.cgroup in missed or (feed and feed.ring and feed.ring.has_missed):
                    self._stop(run)

    def _stop(self, run: LiveRun) -> None:
        gaps.mark(self._journal, run, "the kernel skipped a hook")
        if not run.audit and not run.fault and not run.attachment:
            run.fault = f"the run was stopped, as {preemption.REMEDY}"
            run.cgroup.kill()
