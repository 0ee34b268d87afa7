"""One run from start to finish, as seen from outside it."""

import contextlib
import os
import signal
import socket
from typing import TYPE_CHECKING, Any, NamedTuple

from agentwatch.core import wire
from agentwatch.core.errors import AgentwatchError
from agentwatch.core.linux import cgroups, pid_namespaces
from agentwatch.core.text import inert
from agentwatch.sandbox import namespaces, stop_note
from agentwatch.sandbox.plan import Plan, release_stdio
from agentwatch.sandbox.supervisor import init
from agentwatch.sandbox.supervisor.agent_process import Inheritance
from agentwatch.sandbox.supervisor.daemon_link import Link
from agentwatch.sandbox.supervisor.job_control import JobControl
from agentwatch.sandbox.supervisor.spooler_link import SpoolerLink
from agentwatch.sandbox.supervisor.warden_link import Equipment, WardenLink, importing_meanwhile

if TYPE_CHECKING:
    from agentwatch.sandbox.supervisor.proxy_link import ProxyLink

# For each choice of --fail-on: its count in the daemon's last reply, and what that counts.
FAIL_ON = {"breach": ("breaches", "breach"), "block": ("blocked", "blocked call")}

_FAILED_ON = 3
_KILLED = 128 + signal.SIGKILL
_IDLE_DAEMON_WAIT = 3.0
_OWN_DESCRIPTORS = ("/dev/stdin", "/dev/fd/", "/proc/self/")


class Options(NamedTuple):
    policy: str
    audit: bool
    name: str | None
    require_daemon: bool
    require_prevention: bool
    fail_on: tuple[str, ...] = ()  # keys of FAIL_ON
    session: str | None = None


def supervise(plan: Plan, options: Options) -> int:
    """The command's exit code. Raises AgentwatchError if it was never started."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # ignoring it is inherited, and breaks wait
    if options.policy.startswith(_OWN_DESCRIPTORS):
        raise AgentwatchError(
            f"--policy {options.policy}: the daemon cannot read this command's descriptors. "
            "Save the policy to a file"
        )
    pid_namespaces.own()
    return _prepare_and_run(plan, options, Link(plan.layout), [])


def resume(fd: int) -> int:
    """The rest of `supervise`, in a process that has never held the value of a secret."""
    from agentwatch.sandbox.secrets import rebirth

    plan, rest = rebirth.resumed(fd)
    link = Link(plan.layout)
    link.inherit(rest["link"])
    return _prepare_and_run(plan, Options(*rest["options"]), link, rest["wanted"])


def _prepare_and_run(plan: Plan, options: Options, link: Link, wanted: list[Any]) -> int:
    """`wanted` are the secrets that the plan has been cleared of."""
    equipment = Equipment()

    def prepare() -> wire.Message:
        request = _request(plan, options, equipment) | {"secrets_for": wanted}
        with importing_meanwhile():
            return link.ask(request, spawn=not options.require_daemon, patient=False)

    try:
        run = prepare()
        if "wanted" in run and not wanted:
            wanted = run["wanted"]
            plan = _without_secrets(plan, options, link, wanted)
            run = prepare()
        if "wanted" in run:
            raise AgentwatchError("the policy's secrets changed while the run started; try again")
    except AgentwatchError:
        link.await_exit(None, _IDLE_DAEMON_WAIT)
        raise
    return _Launch(plan, options, link, run, equipment).run()


def _without_secrets(plan: Plan, options: Options, link: Link, wanted: list[Any]) -> Plan:
    """Returns only if none of them has a value. Otherwise the process goes on in `resume`."""
    from agentwatch.sandbox.secrets import gathering, rebirth

    gathered = gathering.gather(plan, [gathering.WantedSecret(*each) for each in wanted])
    if gathered.held:
        rest = {"options": options, "link": link.bequeath(), "wanted": wanted}
        rebirth.start_again(gathered, rest)
    return gathered.plan


class _Launch:
    """A run that the daemon has prepared."""

    def __init__(
        self, plan: Plan, options: Options, link: Link, run: wire.Message, equipment: Equipment
    ) -> None:
        self._plan, self._link, self._run = plan, link, run
        self._fail_on = options.fail_on
        # The daemon knows the files. These are their names as typed, symlinks and all.
        self._guarded = [*run["guarded"], *plan.launcher()]
        if not options.policy.startswith("builtin:"):
            self._guarded.append(os.path.join(plan.cwd, options.policy))
        self._spooler = SpoolerLink(plan.layout, run, say) if run.get("spooled") else None
        self._warden: WardenLink | None = None
        if run.get("warden"):
            self._warden = WardenLink(plan, run, equipment, link.close)
        else:
            equipment.close()
        self._job = JobControl()
        self._channel, self._init_end = socket.socketpair()
        self._init = 0
        self._proxy: ProxyLink | None = None

    def run(self) -> int:
        code = None
        try:
            self._start()
            release_stdio(0, 1)
            code = self._follow()
        finally:
            self._job.close(signalled=code is not None and code > 128)
            cgroups.Cgroup(self._run["cgroup"]).kill()
            if self._proxy and not self._proxy.dismiss() and code not in (None, _KILLED):
                say("warning: the run's egress proxy ended early, so its connections were refused")
            for name, helper in self._helpers().items():
                if (lost := helper.dismiss()) and code is not None:
                    say(f"the run has ended, as it has lost its {name}: {lost}")
                    code = _KILLED
            totals = self._finish(code)
        if code == 0 and (reason := _why_failed(self._fail_on, totals)):
            say(reason)
            return _FAILED_ON
        return code

    def _helpers(self) -> dict[str, WardenLink | SpoolerLink]:
        """The processes without which the run may not go on."""
        both = {"warden": self._warden, "spooler": self._spooler}
        return {name: helper for name, helper in both.items() if helper}

    def _start(self) -> None:
        job, warden = self._job, self._warden
        company, warnings = _company_proxies(self._plan)
        if company and "proxy" not in self._run:
            raise AgentwatchError("the daemon is too old to judge behind a proxy; restart it")
        if self._run.get("proxy"):
            from agentwatch.sandbox.supervisor import proxy_link

            self._proxy = proxy_link.ProxyLink(self._plan, self._run)
            self._run |= self._proxy.for_the_run()
        to_warden = warden.for_command.fileno() if warden else None
        given = Inheritance(
            self._plan, self._run, job.signals.earlier_mask, job.terminal, job.lent, to_warden
        )
        with self._init_end:
            self._init = _fork_init()
            if self._init == 0:
                self._link.close()
                self._channel.close()
                if warden:
                    warden.leave()
                if self._proxy:
                    self._proxy.leave()
                init.main(given, self._init_end, self._guarded)
        _expect(self._channel)
        if warden:
            warden.enter(self._init)
        wiring = self._plan.wiring
        if wiring and self._run.get("agent") != wiring.agent:
            raise AgentwatchError("the daemon is too old to wire a coding agent; restart it")
        for warning in (
            *self._run["warnings"],
            *self._plan.warnings,
            *warnings,
            *(wiring.warnings if wiring else ()),
        ):
            say(f"warning: {warning}")
        start = {"op": "start", "run": self._run["run"], "init": self._init}
        self._link.ask(start | {"proxy": self._proxy and self._proxy.for_the_daemon()}, spawn=False)
        for warning in warden.await_marks() if warden else ():
            say(f"warning: {warning}")
        wire.send(self._channel, {"go": True})
        _expect(self._channel)

    def _follow(self) -> int:
        alarms = [helper.fileno() for helper in self._helpers().values()]
        try:
            code = self._job.follow(self._channel, self._init, alarms)
        except ConnectionError:  # init was killed, and the run with it
            return _KILLED
        return _KILLED if code is None else code

    def _finish(self, code: int | None) -> wire.Message:
        """The daemon's totals, if it gave any. `code` is None if the command never started."""
        reply: wire.Message = {}
        run_id, recorded = self._run["run"], init.NOT_STARTED if code is None else code
        notice = None
        if note := stop_note.find(self._run["cgroup"]):  # now, as the daemon may never answer
            from agentwatch.records.outcomes import stop_notice

            say(notice := stop_notice(run_id, note.user, note.why))
        # It goes once the end is stored. After an `unload`, no daemon is to come up for nothing.
        unfinished = f"{self._plan.layout.live}/{run_id}.json"
        try:
            request = {"op": "finish", "run": run_id, "exit_code": recorded}
            reply = self._link.ask(
                {**request, "fail_on": self._fail_on}, spawn=os.path.exists(unfinished)
            )
        except (AgentwatchError, OSError) as error:
            if os.path.exists(unfinished):
                say(f"run {run_id} has ended, but its last records are not stored yet: {error}")
        finally:
            self._channel.close()
            if self._init:
                os.kill(self._init, signal.SIGKILL)
                os.waitpid(self._init, 0)
            for helper in self._helpers().values():
                helper.reap()
        if code is not None:
            for warning in reply.get("warnings", ()):
                say(f"warning: {warning}")
        if code is not None or reply.get("breaches"):
            for line in reply.get("summary", ()):
                if line != notice:
                    say(line.removeprefix("agentwatch: "))
        if reply.get("leaving"):
            self._link.await_exit(reply["leaving"])
        return reply


def _why_failed(fail_on: tuple[str, ...], totals: wire.Message) -> str | None:
    for choice in fail_on:
        key, noun = FAIL_ON[choice]
        if key not in totals:
            return f"--fail-on {choice}: the daemon did not say whether the run had a {noun}"
        if totals[key]:
            from agentwatch.records.outcomes import counted

            return f"--fail-on {choice}: the run had {counted(totals[key], noun)}"
    return None


def say(text: str) -> None:
    lines = "\n".join(map(inert, text.split("\n")))
    with contextlib.suppress(OSError):  # a closed stderr must not cost the exit code
        os.write(2, f"agentwatch: {lines}\n".encode())


def _request(plan: Plan, options: Options, equipment: Equipment) -> wire.Message:
    return {
        "op": "prepare",
        "policy": options.policy,
        "audit": options.audit,
        "name": options.name,
        "user": plan.user,
        "session": options.session,
        "traceparent": plan.environment.get("TRACEPARENT"),
        "machine": plan.machine(),
        "require_prevention": options.require_prevention,
        "cgroup": cgroups.own(),
        "gids": plan.who.groups,
        "lacks": equipment.lacks,
        "spools": True,
        "company_proxies": _company_proxies(plan)[0],
        "holder": plan.holder,
        "agent": plan.wiring and plan.wiring.agent,
    }


def _company_proxies(plan: Plan) -> tuple[list[str], list[str]]:
    """Each as HOST:PORT, and the warnings."""
    if not (variables := plan.proxy_variables()):
        return [], []
    from agentwatch.sandbox.company_proxy import CompanyProxies

    company = CompanyProxies(variables)
    return sorted(set(map(str, company.by_variable.values()))), [
        f"{name} is no http:// or https:// proxy. Behind it, host rules see only that proxy, "
        "and `secrets` and `http` rules do not apply"
        for name in company.unknown
    ]


def _fork_init() -> int:
    try:
        return namespaces.fork_init()
    except OSError as error:
        raise AgentwatchError(
            f"cannot make the run's PID namespace ({error.strerror}). "
            "It takes root with CAP_SYS_ADMIN; in a container, --privileged"
        ) from None


def _expect(channel: socket.socket) -> None:
    try:
        report = wire.receive(channel)
    except ConnectionError:
        raise AgentwatchError("the run's init process was killed while it started") from None
    if "failed" in report:
        raise AgentwatchError(report["failed"])
