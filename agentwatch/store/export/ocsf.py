"""Records as events of the Open Cybersecurity Schema Framework.

Each also carries the whole record under `unmapped`, so the translation loses nothing.
"""

import ipaddress
import shlex
from functools import lru_cache
from typing import NamedTuple

from agentwatch.records import outcomes, times
from agentwatch.records.call import Call
from agentwatch.records.event import Event
from agentwatch.records.incident import Incident
from agentwatch.records.run import Run
from agentwatch.records.values import Fields
from agentwatch.store.export.formats import Exported, ExportKind
from agentwatch.store.query.reader import Reader

VERSION = "1.4.0"
KINDS: tuple[ExportKind, ...] = ("runs", "calls", "events", "incidents")

_FILE, _KERNEL, _PROCESS, _FINDING = 1001, 1003, 1007, 2004
_NETWORK, _HTTP, _DNS, _LIFECYCLE, _API = 4001, 4002, 4003, 6002, 6003
_CLASS_NAMES = {
    _FILE: "File System Activity",
    _KERNEL: "Kernel Activity",
    _PROCESS: "Process Activity",
    _FINDING: "Detection Finding",
    _NETWORK: "Network Activity",
    _HTTP: "HTTP Activity",
    _DNS: "DNS Activity",
    _LIFECYCLE: "Application Lifecycle",
    _API: "API Activity",
}
# Each op's class, activity and the activity's name.
_ACTIVITIES = {
    "exec": (_PROCESS, 1, "Launch"),
    "exit": (_PROCESS, 2, "Terminate"),
    "read": (_FILE, 2, "Read"),
    "write": (_FILE, 3, "Update"),
    "delete": (_FILE, 4, "Delete"),
    "rename": (_FILE, 5, "Rename"),
    "link": (_FILE, 1, "Create"),
    "mkdir": (_FILE, 1, "Create"),
    "attr": (_FILE, 6, "Set Attributes"),
    "connect": (_NETWORK, 1, "Open"),
    "listen": (_NETWORK, 7, "Listen"),
    "resolve": (_DNS, 1, "Query"),
}
# In the order of their activities, from 1.
_METHODS = ("CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "POST", "PUT", "TRACE")
_SYSCALL = (_KERNEL, 4, "Invoke")
_RUN_START = (_LIFECYCLE, 3, "Start")
_TOOL_CALL = (_API, 99, "Tool call")
_NEW_FINDING = (_FINDING, 1, "Create")

_INFORMATIONAL, _MEDIUM, _HIGH = 1, 3, 4
_SEVERITIES = {"low": 2, "medium": _MEDIUM, "high": _HIGH}
_FINDING_STATUSES = {"open": 1, "acknowledged": 2, "muted": 3, "closed": 4}
_SUCCESS, _FAILURE = 1, 2
_ALLOWED = {"action_id": 1, "disposition_id": 1}
_BLOCKED = {"action_id": 2, "disposition_id": 2}
_DETECTED = {"action_id": 3, "disposition_id": 15}
_PENDING = {"action_id": 99, "action": "Pending", "disposition_id": 99, "disposition": "Pending"}
_UNKNOWN_TYPE, _SYSTEM_CALL_TYPE = 0, 2

_RUNS_CACHED = 256
_MILLISECOND = times.SECOND // 1000


class _Translation(NamedTuple):
    """The part of an OCSF event that depends on the kind of record."""

    activity: tuple[int, int, str]
    fields: Fields
    time: str
    identity: str | int
    call_uid: str | None = None
    seq: int | None = None


class Translator:
    def __init__(self, reader: Reader) -> None:
        self._store = reader.store_id()
        self._run = lru_cache(_RUNS_CACHED)(reader.find_run)

    def translate(self, record: Exported) -> Fields:
        """The OCSF event for a run, call, event or incident."""
        run: Run | None
        if isinstance(record, Run):
            run, own = record, _run(record)
        else:
            run = self._run(record.run) if record.run else None
            if isinstance(record, Event):
                own = _event(record, run)
            elif isinstance(record, Call):
                own = _call(record, run)
            else:
                assert isinstance(record, Incident)
                own = _incident(record, run)
        class_uid, activity, name = own.activity
        machine = run.machine if run else None
        event = {
            "category_uid": class_uid // 1000,
            "class_uid": class_uid,
            "class_name": _CLASS_NAMES[class_uid],
            "activity_id": activity,
            "activity_name": name,
            "type_uid": class_uid * 100 + activity,
            "time": times.parse(own.time) // _MILLISECOND,
            "severity_id": _INFORMATIONAL,
            "metadata": {
                "version": VERSION,
                "product": {"name": "agentwatch", "vendor_name": "agentwatch"},
                "profiles": ["host", "security_control"],
                "uid": f"{self._store}:{record.kind}:{own.identity}",
                "correlation_uid": own.call_uid,
                "sequence": own.seq,
            },
            "device": {"type_id": _UNKNOWN_TYPE, "uid": self._store, "hostname": machine},
            **own.fields,
        }
        return {**_without_none(event), "unmapped": {"record": record.kind, **record.to_json()}}


def _run(run: Run) -> _Translation:
    app = {"name": run.name or _command(run.command) or run.id, "uid": run.id}
    return _Translation(_RUN_START, {"app": app, "actor": _actor(run)}, run.started, run.id)


def _call(call: Call, run: Run | None) -> _Translation:
    stopped = _DETECTED if run and run.audit else _BLOCKED
    fields = {
        "api": {
            "operation": call.tool or "",
            "request": {"uid": call.uid, "data": call.args},
        },
        "actor": {**_actor(run, call), "invoked_by": call.role},
        "src_endpoint": {"name": (run and run.machine) or "gateway"},
        "severity_id": _MEDIUM if call.blocked else _INFORMATIONAL,
        "message": call.reason,
        "status_id": call.outcome and (_SUCCESS if call.outcome == "returned" else _FAILURE),
        "status_detail": call.outcome,
        **(_PENDING if call.pending else stopped if call.blocked else _ALLOWED),
    }
    return _Translation(_TOOL_CALL, fields, call.started, call.uid, call.uid)


def _incident(incident: Incident, run: Run | None) -> _Translation:
    fields = {
        "finding_info": {"uid": incident.id, "title": incident.summary},
        "actor": _actor(run, incident),
        "severity_id": _SEVERITIES[incident.severity],
        "status_id": _FINDING_STATUSES[incident.state],
        "is_alert": incident.state == "open" and not incident.repeat_of,
    }
    return _Translation(_NEW_FINDING, fields, incident.time, incident.id, incident.call_uid)


def _event(event: Event, run: Run | None) -> _Translation:
    activity = _ACTIVITIES.get(event.op, _SYSCALL)
    if event.op == "http":
        method = event.method or ""
        activity = _HTTP, _METHODS.index(method) + 1 if method in _METHODS else 99, method.title()
    process = {
        "pid": event.pid or 0,
        "tid": event.tid,
        "file": _file(event.program) if event.program else None,
        "parent_process": {"pid": event.ppid} if event.ppid else None,
    }
    fields = {
        "actor": {**_actor(run, event), "process": process, "invoked_by": event.tool},
        "message": f"{event.op} {outcomes.short_target(event)}",
        "count": event.count,
        "status_id": _SUCCESS if event.outcome == "ok" else _FAILURE,
        "status_detail": event.outcome,
        "policy": {"name": event.rule} if event.rule else None,
        **_ALLOWED,
        **_subject(activity[0], event, process),
    }
    if event.is_breach:
        fields.update(_BLOCKED if event.prevented else _DETECTED)
        fields.update(severity_id=_HIGH, is_alert=True)
    return _Translation(activity, fields, event.time, event.seq, event.call_uid, event.seq)


def _subject(class_uid: int, event: Event, process: Fields) -> Fields:
    if class_uid == _FILE:
        result = _file(event.new_path) if event.new_path else None
        return {"file": _file(event.path or ""), "file_result": result}
    if class_uid == _PROCESS:
        if event.op == "exec":
            started = {
                "file": _file(event.path or ""),
                "cmd_line": _command(event.argv),
            }
            process = {**process, **started}
        return {"process": process, "exit_code": event.exit_code}
    if class_uid == _DNS:
        source = {"name": event.program or "agent"}
        return {"query": {"hostname": event.host or ""}, "src_endpoint": source}
    if class_uid in (_NETWORK, _HTTP):
        endpoint = {
            "name": outcomes.short_target(event),
            "ip": _address(event.address),
            "port": event.port,
            "hostname": event.host,
        }
        if class_uid == _NETWORK:
            return {"dst_endpoint": endpoint}
        method = event.method if event.method in _METHODS else None
        return {
            "dst_endpoint": endpoint | {"name": event.host or event.address},
            "http_request": {"http_method": method, "url": {"url_string": event.url}},
            "http_response": {"code": event.status} if event.status else None,
        }
    name = event.syscall or event.attempted or event.op
    return {"kernel": {"name": name, "type_id": _SYSTEM_CALL_TYPE}}


def _actor(run: Run | None, record: Call | Event | Incident | None = None) -> Fields:
    """Its user is whom the call was for, or else the run's account."""
    user = (record and record.user) or (run and run.user)
    session = (record and record.session) or (run and run.session)
    return {
        "app_name": (run and run.name) or "agent",
        "app_uid": run and run.id,
        "user": {"name": user} if user else None,
        "session": {"uid": session} if session else None,
    }


def _file(path: str) -> Fields:
    return {"name": path.rpartition("/")[2] or path, "path": path, "type_id": _UNKNOWN_TYPE}


def _command(argv: list[str] | None) -> str | None:
    return shlex.join(map(str, argv)) if argv else None


def _address(text: str | None) -> str | None:
    try:
        return str(ipaddress.ip_address(text or ""))
    except ValueError:
        return None


def _without_none(fields: Fields) -> Fields:
    return {
        name: _without_none(value) if isinstance(value, dict) and name != "data" else value
        for name, value in fields.items()
        if value is not None
    }
