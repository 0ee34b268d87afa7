"""Records as events of the Open Cybersecurity Schema Framework.

Each also carries the whole record under `unmapped`, so the translation loses nothing.
"""

import ipaddress
import shlex
from functools import lru_cache
from typing import Any

from agentwatch.records import summary, times
from agentwatch.records.values import Fields
from agentwatch.store.query.reader import Reader

VERSION = "1.4.0"

_FILE, _KERNEL, _PROCESS, _FINDING = 1001, 1003, 1007, 2004
_NETWORK, _DNS, _LIFECYCLE, _API = 4001, 4003, 6002, 6003
_CLASS_NAMES = {
    _FILE: "File System Activity",
    _KERNEL: "Kernel Activity",
    _PROCESS: "Process Activity",
    _FINDING: "Detection Finding",
    _NETWORK: "Network Activity",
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
_SYSCALL = (_KERNEL, 4, "Invoke")

_INFORMATIONAL, _MEDIUM, _HIGH = 1, 3, 4
_SUCCESS, _FAILURE = 1, 2
_ALLOWED = {"action_id": 1, "disposition_id": 1}
_BLOCKED = {"action_id": 2, "disposition_id": 2}
_DETECTED = {"action_id": 3, "disposition_id": 15}


class Translator:
    def __init__(self, reader: Reader) -> None:
        self._store = reader.store_id()
        self._run = lru_cache(256)(lambda run: reader.find_run(run) if run else {})

    def translate(self, kind: str, record: Fields) -> Fields:
        """The OCSF event for a run, call, event or incident."""
        run = record if kind == "run" else self._run(record["run"])
        device = {"type_id": 0, "uid": self._store, "hostname": run.get("machine")}
        build = {"run": _run, "call": _call, "event": _event, "incident": _incident}[kind]
        (class_uid, activity, name), fields = build(record, run)
        identity = record.get("seq") or record.get("uid") or record["id"]
        event = {
            "category_uid": class_uid // 1000,
            "class_uid": class_uid,
            "class_name": _CLASS_NAMES[class_uid],
            "activity_id": activity,
            "activity_name": name,
            "type_uid": class_uid * 100 + activity,
            "time": times.parse(record.get("time") or record["started"]) // 1_000_000,
            "severity_id": _INFORMATIONAL,
            "metadata": {
                "version": VERSION,
                "product": {"name": "agentwatch", "vendor_name": "agentwatch"},
                "profiles": ["host", "security_control"],
                "uid": f"{self._store}:{kind}:{identity}",
                "correlation_uid": record["uid"] if kind == "call" else record.get("call_uid"),
                "sequence": record.get("seq"),
            },
            "device": device,
            **fields,
        }
        return {**_without_none(event), "unmapped": {"record": kind, **record}}


_Built = tuple[tuple[int, int, str], Fields]


def _run(run: Fields, _: Fields) -> _Built:
    app = {"name": run["name"] or _command(run["command"]) or run["id"], "uid": run["id"]}
    return (_LIFECYCLE, 3, "Start"), {"app": app, "actor": _actor(run)}


def _call(call: Fields, run: Fields) -> _Built:
    blocked = call["decision"] == "block"
    stopped = _DETECTED if run.get("mode") == "audit" else _BLOCKED
    return (_API, 99, "Tool call"), {
        "api": {
            "operation": call["tool"] or "",
            "request": {"uid": call["uid"], "data": call["args"]},
        },
        "actor": {**_actor(run), "invoked_by": call["role"]},
        "src_endpoint": {"name": run.get("machine") or "gateway"},
        "severity_id": _MEDIUM if blocked else _INFORMATIONAL,
        "message": call["reason"],
        **(stopped if blocked else _ALLOWED),
    }


def _incident(incident: Fields, run: Fields) -> _Built:
    return (_FINDING, 1, "Create"), {
        "finding_info": {"uid": incident["id"], "title": incident["summary"]},
        "actor": _actor(run),
        "severity_id": _HIGH if incident["breaches"] else _MEDIUM,
        "is_alert": True,
    }


def _event(event: Fields, run: Fields) -> _Built:
    activity = _ACTIVITIES.get(event["op"], _SYSCALL)
    process = {
        "pid": event["pid"] or 0,
        "tid": event["tid"],
        "file": _file(event["program"]) if event["program"] else None,
        "parent_process": {"pid": event["ppid"]} if event["ppid"] else None,
    }
    fields = {
        "actor": {**_actor(run), "process": process, "invoked_by": event["tool"]},
        "message": f"{event['op']} {summary.target(event)}",
        "count": event["count"],
        "status_id": _SUCCESS if event["outcome"] == "ok" else _FAILURE,
        "status_detail": event["outcome"],
        "policy": {"name": event["rule"]} if event["rule"] else None,
        **_ALLOWED,
        **_subject(activity[0], event, process),
    }
    if event["verdict"] == "breach":
        fields.update(_BLOCKED if event["prevented"] else _DETECTED)
        fields.update(severity_id=_HIGH, is_alert=True)
    return activity, fields


def _subject(class_uid: int, event: Fields, process: Fields) -> Fields:
    if class_uid == _FILE:
        result = _file(event["new_path"]) if event.get("new_path") else None
        return {"file": _file(event.get("path", "")), "file_result": result}
    if class_uid == _PROCESS:
        if event["op"] == "exec":
            started = {
                "file": _file(event.get("path", "")),
                "cmd_line": _command(event.get("argv")),
            }
            process = {**process, **started}
        return {"process": process, "exit_code": event.get("exit_code")}
    if class_uid == _DNS:
        source = {"name": event["program"] or "agent"}
        return {"query": {"hostname": event.get("host") or ""}, "src_endpoint": source}
    if class_uid == _NETWORK:
        endpoint = {
            "name": summary.target(event),
            "ip": _address(event.get("address")),
            "port": event.get("port"),
            "hostname": event.get("host"),
        }
        return {"dst_endpoint": endpoint}
    name = event.get("syscall") or event.get("attempted") or event["op"]
    return {"kernel": {"name": str(name), "type_id": 2}}


def _actor(run: Fields) -> Fields:
    user = {"name": run["user"]} if run.get("user") else None
    return {"app_name": run.get("name") or "agent", "app_uid": run.get("id"), "user": user}


def _file(path: str) -> Fields:
    return {"name": path.rpartition("/")[2] or path, "path": path, "type_id": 0}


def _command(argv: list[Any] | None) -> str | None:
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
