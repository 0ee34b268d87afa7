"""One event for each different thing that tools did, without reading all the rest."""

from collections.abc import Iterator

from agentwatch.records.event import Event
from agentwatch.store.query.events import Events
from agentwatch.store.query.reader import Reader

_FIRSTS = """SELECT min(e.seq) FROM event_rows e
CROSS JOIN actors a ON a.seq = e.actor CROSS JOIN call_begins c ON c.no = a.call
CROSS JOIN kinds k ON k.seq = e.kind
WHERE e.seq > ? AND e.seq <= ? AND k.op NOT IN ('exit', 'resolve', 'tamper')
GROUP BY a.run, c.tool, e.kind, e.folder, CASE k.op WHEN 'exec' THEN e.name
  WHEN 'connect' THEN coalesce(e.name, '') || e.extra ELSE e.extra = '' END
ORDER BY 1"""


def first_events(reader: Reader, after: int, through: int) -> Iterator[Event]:
    """For each run and tool, the first with each verdict on each program, peer and folder."""
    firsts = [seq for (seq,) in reader.db.execute(_FIRSTS, (after, through)).fetchall()]
    return Events(reader.db).at(firsts)
