"""ClickHouse over HTTP: many machines into one table, which itself says where to resume."""

import json
import re

from agentwatch.core.errors import AgentwatchError
from agentwatch.records import times
from agentwatch.records.values import Fields
from agentwatch.store.export.shipping.cursor import Cursor
from agentwatch.store.export.shipping.destination import Connection
from agentwatch.store.export.shipping.log import Log, LogEntry
from agentwatch.store.export.shipping.sink import Parcel, Receipt, Sink, cut, encode

_LATEST_DATETIME = (1 << 32) - 1  # seconds
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,127}")
_TEXT_COLUMNS = (
    *("store", "machine", "record", "run", "call", "call_uid", "tool", "decision", "program"),
    *("op", "verdict", "outcome", "rule", "path", "address", "host"),
)
# Only types that ClickHouse 18 has. With no partitions, one insert is one atomic part.
_COLUMNS = (
    "seq UInt64, time DateTime, time_ns UInt64, "
    + "".join(f"`{name}` String, " for name in _TEXT_COLUMNS)
    + "data String"
)


class ClickHouse(Sink):
    most = 10_000

    def __init__(self, connection: Connection, log: Log) -> None:
        super().__init__(connection, log)
        names = [name for name in re.split("[/.]", connection.destination.url.path) if name]
        if len(names) > 2 or not all(map(_NAME.fullmatch, names)):
            raise AgentwatchError(
                "a ClickHouse URL ends in /DATABASE or /DATABASE/TABLE, in letters, digits and _"
            )
        self._database, self._name = names + ["default", "agentwatch"][len(names) :]
        self._table = f"`{self._database}`.`{self._name}`"
        if not re.fullmatch("[0-9a-f]+", log.store):
            raise AgentwatchError("the store's id is malformed; see `agentwatch verify`")

    def resume(self, cursor: Cursor) -> int:
        self._ensure_table()
        reply = self._query(
            "SELECT max(seq), argMax(time_ns, seq)"
            f" FROM {self._table} WHERE store = '{self.log.store}' FORMAT TabSeparated"
        )
        if not re.fullmatch(rb"(\d{1,19}\t\d{1,20}\n)?", reply):
            raise AgentwatchError(f"{self.connection.destination.name} does not answer as one")
        seq, time = map(int, reply.split() or (0, 0))
        ours = [entry.nanoseconds for entry in self.log.entries(seq - 1, seq)]
        if seq > self.log.reader.head() or ours not in ([], [time]):
            raise AgentwatchError(
                f"{self._table} holds a record {seq} of store {self.log.store} that is not in this"
                " store: the store was rolled back, or copied from another machine"
            )
        # Some records, such as shared strings, make no row, so the cursor may be a little ahead.
        return seq if any(self.log.entries(seq, cursor.seq)) else max(seq, cursor.seq)

    def pack(self, after: int, through: int, state: Fields, most: int) -> Parcel:
        first, through, lines = self.gather(after, through, most, _row)
        return Parcel(first, through, len(lines), "\n".join(lines).encode("ascii"), state)

    def send(self, parcel: Parcel) -> Receipt:
        self._query(f"INSERT INTO {self._table} FORMAT JSONEachRow", parcel.body)
        return Receipt()

    def shortened(self, body: bytes) -> bytes:
        row = json.loads(body)
        data = cut(json.loads(row["data"])) | {"abridged": True}
        return encode(cut(row) | {"data": encode(data)}).encode("ascii")

    def _ensure_table(self) -> None:
        """Creates only what is missing, so that an account that may only insert is enough."""
        databases = f"system.databases WHERE name = '{self._database}'"
        tables = f"system.tables WHERE database = '{self._database}' AND name = '{self._name}'"
        if not self._query(f"SELECT name FROM {databases}"):
            self._query(f"CREATE DATABASE IF NOT EXISTS `{self._database}`")
        if not self._query(f"SELECT name FROM {tables}"):
            self._query(
                f"CREATE TABLE IF NOT EXISTS {self._table} ({_COLUMNS})"
                " ENGINE = ReplacingMergeTree ORDER BY (store, seq)"
            )

    def _query(self, sql: str, data: bytes | None = None) -> bytes:
        # The server runs one query of an id at a time. So the answer to "how far did I get"
        # cannot overtake an insert that a killed `ship` left running.
        options = {"query_id": f"agentwatch-{self.log.store}-{self._database}-{self._name}"}
        url = self.connection.destination.url.copy_with(path="/").copy_merge_params(options)
        if data is None:
            return self.connection.post(sql.encode("ascii"), url=url)
        return self.connection.post(data, url=url.copy_add_param("query", sql))


def _row(entry: LogEntry) -> Fields:
    time, data = entry.nanoseconds, entry.to_json()
    return {
        "seq": entry.seq,
        "time": f"{min(time // times.SECOND, _LATEST_DATETIME):010d}",
        "time_ns": time,
        **{name: str(data[name]) for name in _TEXT_COLUMNS if data.get(name) is not None},
        "data": encode(data),
    }
