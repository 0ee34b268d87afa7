"""Which files may be copies of one that a rule watches. The record holds opens, not bytes."""

from dataclasses import dataclass
from itertools import islice

from agentwatch.analysis.alerts.remembering import FileTrail, Newest, RecentDeeds, is_output
from agentwatch.analysis.alerts.sightings import Sighting
from agentwatch.records.times import SECOND
from agentwatch.store.write.event_row import EventRow

Origins = dict[str, Sighting]  # by the name of each rule that watches the original

_BEFORE, _AFTER = 3, 8  # files that a call opens for writing around the read
_SOON = 5 * SECOND
_CALLS = 256


@dataclass
class _Reading:
    origins: Origins
    pid: int  # 0 once that process has written a file
    time: int
    left: int = _AFTER


class Copies:
    def __init__(self, recent: RecentDeeds) -> None:
        self._recent = recent
        self.files = FileTrail[Origins]()
        self.readings = Newest[int, _Reading](_CALLS)  # by call, while its writes matter

    def read(self, seen: Sighting, origins: Origins) -> None:
        """The call has the contents from now on."""
        call = seen.actor.call
        if earlier := self.readings.get(call):
            origins = origins | earlier.origins
        self.readings.put(call, _Reading(origins, seen.actor.pid, seen.time))
        for path in islice(self._open_outputs(seen), _BEFORE) if seen.path else ():
            self.add(path, origins)

    def wrote(self, row: EventRow) -> None:
        reading = self.readings.get(row.actor.call)
        if not reading or not is_output(row):
            return
        is_soon = row.time - reading.time < _SOON
        # However long the reader takes, its own first file counts.
        is_readers = reading.pid == row.actor.pid and (is_soon or row.actor.call != 0)
        if is_readers or is_soon:
            self.add(row.path or "", reading.origins)
        reading.pid *= not is_readers
        reading.left -= 1
        if not reading.left:
            del self.readings[row.actor.call]

    def add(self, path: str, origins: Origins) -> None:
        self.files.put(path, origins | self.files.get(path, {}))

    def _open_outputs(self, seen: Sighting) -> list[str]:
        """In `cat a > b` and `tar cf b a`, the write comes first."""
        ended: set[int] = set()
        found = []
        for row in self._recent.of_call(seen.actor.call):
            actor = row.actor
            if row.kind.op == "exit":
                # A shell's earlier redirection was for the child that has now ended.
                ended |= {actor.pid} | {actor.ppid} - {seen.actor.pid}
            elif is_output(row) and actor.pid not in ended and row.path != seen.path:
                is_near = actor.call != 0 or seen.time - row.time < _SOON
                found += [row.path or ""] * is_near
        return found
