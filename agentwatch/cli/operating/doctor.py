"""`doctor`: what this machine can refuse, found by trying, and how to get more."""

import json
import os
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import click

from agentwatch.cli.support import operator, prevention
from agentwatch.cli.support.sudo import ensure_root
from agentwatch.core import landlock
from agentwatch.core.errors import AgentwatchError, DaemonDown
from agentwatch.core.layout import Layout
from agentwatch.core.text import inert

_MORE = (
    "The lsm engine refuses all that is killed here. It needs a kernel that loads BPF LSM or "
    "fmod_ret programs, as Debian's and Ubuntu's own do; `vagrant up` in the source tree boots one."
)
_WARDEN_NEEDS = {
    "holds": "A process can have only one seccomp listener above it, and WSL2 and some container "
    "runtimes keep that for themselves. Start agentwatch outside them, or in a virtual machine.",
    "marks": "Permission events need a kernel built with CONFIG_FANOTIFY_ACCESS_PERMISSIONS, and "
    "CAP_SYS_ADMIN outside any user namespace.",
}
_BCC_LACKS = (
    "The bcc engine has no LSM hooks, since those need BTF, and BCC must compile again for each "
    "kernel that is installed."
)


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.pass_obj
def doctor(layout: Layout, as_json: bool) -> None:
    """Try this machine: what it can refuse, and how to get more. Exits 1 if it cannot enforce."""
    ensure_root()
    found = _examine(layout)
    print(json.dumps(found) if as_json else _as_text(found))
    sys.exit(0 if found["ok"] else 1)


def _examine(layout: Layout) -> dict[str, Any]:
    from agentwatch.core.linux import cgroups
    from agentwatch.kernel import abilities, bcc, libbpf, loader

    problems = {"libbpf": _failure(libbpf.library), "cgroup v2": _failure(cgroups.own)}
    has_btf = os.path.exists(loader.BTF)
    problems["BTF" if has_btf else "BCC, in place of BTF"] = None if has_btf else bcc.missing()
    tried: dict[str, Any] = {"engine": None, "attached_as": None, "passed_over": {}}
    if not any(problems.values()):
        problems["self-test"] = _failure(lambda: tried.update(_engine(layout)))
    engine, abi = tried["engine"], landlock.abi()
    problems["Landlock"] = None if abi or engine == "lsm" else abilities.NO_LANDLOCK
    advice = [problem for problem in problems.values() if problem]
    ok = not advice
    lacks = prevention.lacks()
    why_none = prevention.why_no_warden(tried, lacks) if engine else None
    warden = bool(engine) and not why_none
    if why_none:
        advice += [needs for part, needs in _WARDEN_NEEDS.items() if part in lacks]
    advice += [_BCC_LACKS] * (engine == "bcc") + [_MORE] * (engine in ("tracepoint", "bcc"))
    return {
        "ok": ok,
        "kernel": os.uname().release,
        "engine": engine,
        "attached_as": tried["attached_as"],
        "passed_over": tried["passed_over"],
        "landlock_abi": abi,
        "warden": warden,
        "why_no_warden": why_none,
        "checks": {name: not problem for name, problem in problems.items()},
        "actions": abilities.of(engine, abi, warden) if engine else {},
        "advice": advice,
    }


def _engine(layout: Layout) -> dict[str, Any]:
    """The daemon's, or the one that a daemon would choose, loaded for a moment."""
    from agentwatch.kernel import loader, selftest

    try:
        return operator.ask(layout, {"op": "status"})
    except (DaemonDown, ConnectionError):
        pass
    with tempfile.TemporaryDirectory(prefix="agentwatch-doctor-") as folder:
        pins = Layout(folder).pins
        try:
            loader.mount(pins)
            choice = os.environ.get("AGENTWATCH_ENGINE", "auto")
            engine, passed_over = selftest.load_engine(pins, choice)
            engine.close()
        finally:
            loader.unmount(pins)
    found = {"engine": engine.name, "attached_as": engine.variant, "passed_over": passed_over}
    return found | {"serves_wardens": engine.has_judge}


def _failure(attempt: Callable[[], object]) -> str | None:
    try:
        attempt()
    except AgentwatchError as error:
        return str(error)
    return None


def _as_text(found: dict[str, Any]) -> str:
    lines = [f"Linux {found['kernel']}, Landlock ABI {found['landlock_abi']}"]
    lines += [f"  {'ok     ' if ok else 'MISSING'}  {name}" for name, ok in found["checks"].items()]
    if found["engine"]:
        how = f" (as {found['attached_as']})" if found["attached_as"] != found["engine"] else ""
        lines += ["", f"Engine: {found['engine']}{how}"]
        lines += [f"  not {name}: {why}" for name, why in found["passed_over"].items()]
        lines.append("Warden: yes" if found["warden"] else f"Warden: no; {found['why_no_warden']}")
        width = max(map(len, found["actions"]))
        lines += ["", "When a policy does not allow it:"]
        lines += [f"  {what:{width}}  {fate}" for what, fate in found["actions"].items()]
    for advice in found["advice"]:
        lines += ["", *advice.split("\n")]
    return "\n".join(map(inert, lines))
