"""How many events of each run go into the recorder's next batch.

Decoding keeps the interpreter from answering calls. So while other runs make calls, a flood gets
only a fifth of the time, and its spooler makes it wait for that.
"""

import time
from collections.abc import Iterable

from agentwatch.daemon.recording.journal import JournalEntry
from agentwatch.kernel.events.feeds import Feed

_EVENTS_A_BATCH = 8192
_EVENTS_BESIDE_CALLS = 1024
_SMALLEST_SHARE = 256
_FLOOD_BYTES = 256 << 10  # that wait; some 2,000 events
_CALLS_GO_ON = 0.1  # seconds after a call in which another is likely
_REST = 4  # times as long as the batch took


class Pacing:
    def __init__(self) -> None:
        self._floods: set[int] = set()
        self._began = self._calls_until = self._rest_until = 0.0

    def shares(self, feeds: Iterable[Feed]) -> dict[Feed, int]:
        self._began = now = time.monotonic()
        busy = [feed for feed in feeds if feed.produced > feed.stored]
        self._floods = {f.key for f in busy if f.key and f.produced - f.stored > _FLOOD_BYTES}
        if now < self._rest_until:
            busy = [feed for feed in busy if feed.key not in self._floods]
        gives_way = self._floods and now < self._calls_until
        events = _EVENTS_BESIDE_CALLS if gives_way else _EVENTS_A_BATCH
        return dict.fromkeys(busy, max(events // max(len(busy), 1), _SMALLEST_SHARE))

    def note(self, entries: list[JournalEntry]) -> None:
        """After the batch."""
        now = time.monotonic()
        if any(e.kind == "call_begin" and e.fields["run"] not in self._floods for e in entries):
            self._calls_until = now + _CALLS_GO_ON
        if self._floods and self._rest_until <= self._began and now < self._calls_until:
            self._rest_until = now + min(_REST * (now - self._began), _CALLS_GO_ON)

    def pause(self, usual: float) -> float:
        """How long the recorder may sleep."""
        return min(max(self._rest_until - time.monotonic(), 0), usual) if self._floods else usual
