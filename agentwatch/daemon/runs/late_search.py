"""The rest of the search for forbidden files, made while the run is already at work."""

import logging
import threading

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout
from agentwatch.daemon.runs import wardens
from agentwatch.daemon.state import generations, saved
from agentwatch.daemon.state.live import Generation, LiveRun
from agentwatch.kernel.engine import Engine
from agentwatch.policy.binding import scan

_log = logging.getLogger(__name__)

_DELAY = 0.1  # seconds, in which the run's start has the daemon to itself


def start(layout: Layout, engine: Engine, run: LiveRun, policy: Generation) -> None:
    timer = threading.Timer(_DELAY, _search, (layout, engine, run, policy))
    timer.daemon = True
    timer.start()


def _search(layout: Layout, engine: Engine, run: LiveRun, policy: Generation) -> None:
    found = scan.scan(policy.compiled.bound, give_up=lambda: run.ending)
    known = generations.by_inode(found.known)
    with run.lock:
        if run.ending or policy.no not in run.generations:
            return
        try:
            if new := {key: file for key, file in known.items() if policy.known.get(key) != file}:
                policy.known = policy.known | new
                with wardens.marks_asking_again(layout, run):
                    generations.put_known(engine, run, policy, new)
            policy.is_partial = False
            saved.save(layout, run)
        except (OSError, AgentwatchError) as error:
            _log.error("run %s knows some forbidden files only by name: %s", run.id, error)
