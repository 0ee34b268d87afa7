"""The parts of the daemon that the operator's requests act on."""

from dataclasses import dataclass

from agentwatch.core.layout import Layout
from agentwatch.daemon.attached.registrar import Registrar
from agentwatch.daemon.calls.open_calls import Calls
from agentwatch.daemon.recording.intake import Intake
from agentwatch.daemon.recording.journal import Journal
from agentwatch.daemon.recording.recorder import Recorder
from agentwatch.daemon.recording.storing.scribe import Scribe
from agentwatch.daemon.recording.storing.upkeep import Upkeep
from agentwatch.daemon.runs.lifetime import Lifetime
from agentwatch.daemon.runs.registry import Runs
from agentwatch.kernel.engine import Engine


@dataclass(frozen=True)
class DaemonParts:
    layout: Layout
    engine: Engine
    passed_over: dict[str, str]  # the better engines that could not be used, and why
    journal: Journal
    recorder: Recorder
    scribe: Scribe
    upkeep: Upkeep
    intake: Intake
    calls: Calls
    runs: Runs
    registrar: Registrar
    lifetime: Lifetime
