"""What an OCI runtime tells a `createRuntime` hook, and the policy that an annotation names."""

import json
import os
import re
import stat
from typing import Any

from agentwatch.bridges.containers import finding
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.linux.cgroups import Cgroup
from agentwatch.core.wire import Message

POLICY_ANNOTATION = "agentwatch.policy"
MAX_STATE = 1 << 20  # bytes

_NAME_ANNOTATIONS = ("agentwatch.name", "io.kubernetes.cri-o.Name")
_LONGEST_NAME = 256
_POLICY_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")
_BUILTIN = re.compile(r"builtin:[a-z][a-z+-]{0,127}")


def request_for(state_text: bytes, policies: str) -> Message | None:
    """The daemon's `attach`. None for a container without the annotation."""
    if len(state_text) > MAX_STATE:
        raise AgentwatchError(f"the container's state is larger than {MAX_STATE} bytes")
    state = _parse(state_text, "the container's state on stdin")
    annotations = _field(state, "annotations", dict) if state.get("annotations") else {}
    if POLICY_ANNOTATION not in annotations:
        return None
    policy = installed(_field(annotations, POLICY_ANNOTATION, str), policies)
    container, bundle = _field(state, "id", str), _field(state, "bundle", str)
    if state.get("status") == "running":
        raise AgentwatchError("the container is running already; use the `createRuntime` stage")
    found = finding.of_pid(_field(state, "pid", int), container)
    if container not in found.cgroup and set(Cgroup(found.cgroup).pids()) - {found.pid}:
        raise AgentwatchError(
            f"the container shares the cgroup {found.cgroup} with other processes"
        )
    path = os.path.join(bundle, "config.json")
    try:
        with open(path, "rb") as file:
            config = _parse(file.read(), path)
    except OSError as error:
        raise AgentwatchError(f"cannot read {path}: {error.strerror}") from None
    names = (str(annotations[key]) for key in _NAME_ANNOTATIONS if annotations.get(key))
    return {
        "cgroup": found.cgroup,
        "pid": found.pid,
        "policy": policy,
        "cwd": "/",
        "audit": False,
        "name": next(names, container[:12])[:_LONGEST_NAME],
        "process": _field(config, "process", dict),
        "root": os.path.join(bundle, _field(_field(config, "root", dict), "path", str)),
    }


def installed(name: str, policies: str) -> str:
    """Whoever writes an annotation must not choose a file that they can write themselves."""
    if _BUILTIN.fullmatch(name):
        return name
    if not _POLICY_NAME.fullmatch(name):
        raise AgentwatchError(
            f"{POLICY_ANNOTATION}={name[:200]!r} is not the name of a policy. It takes NAME for "
            f"{policies}/NAME.yaml, or a built-in policy, and no path"
        )
    path = os.path.join(os.path.abspath(policies), name.removesuffix(".yaml") + ".yaml")
    if not os.path.isfile(path):
        raise AgentwatchError(
            f"{POLICY_ANNOTATION}={name}: no such policy is installed; there is no file {path}"
        )
    real = os.path.realpath(path)
    for place in (os.path.dirname(path), os.path.dirname(real), real):
        status = os.stat(place)
        if status.st_uid or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise AgentwatchError(
                f"{POLICY_ANNOTATION}={name}: others than root can change {place}, so the policy "
                "does not count as installed"
            )
    return path


def _parse(text: bytes, what: str) -> dict[str, Any]:
    try:
        found = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise AgentwatchError(f"{what} is not JSON: {error}") from None
    if not isinstance(found, dict):
        raise AgentwatchError(f"{what} is not a JSON object")
    return found


def _field(holder: dict[str, Any], name: str, kind: type) -> Any:
    if type(holder.get(name)) is not kind:
        raise AgentwatchError(f"the runtime gave no usable `{name}` for the container")
    return holder[name]
