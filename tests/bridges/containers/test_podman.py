"""Real containers, with podman and runc."""

import contextlib
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentwatch.core.layout import RUN_COMMAND, RUN_PYTHON
from tests.support.attaching import REFUSED, attach, ended, leftovers
from tests.support.installation import until
from tests.support.listeners import Listener
from tests.support.network import NAME_SERVER, Host, NameServer

pytestmark = pytest.mark.kernel

CONTAINERS = int(os.environ.get("AGENTWATCH_TEST_CONTAINERS", "4"))
SHIM = "--env", f"PYTHONPATH={RUN_PYTHON}/startup.zip:{RUN_PYTHON}"
STRICT = """
version: 1
extends: [builtin:python]
on_forbidden: deny
everywhere:
  allow: {exec: [/usr/bin], read: [., /usr/bin]}
  forbid: {read: [~/key]}
tools:
  note:
    args: {path: {within: /tmp}}
    allow: {write: ["{path}"]}
  shell: {}
"""
AGENT = """
import agentwatch, threading
from concurrent.futures import ThreadPoolExecutor

together = threading.Barrier(4)

@agentwatch.tool
def note(path):
    together.wait()
    write(path)
    return subprocess.run(["/usr/bin/true", path]).returncode

assert list(ThreadPoolExecutor(4).map(note, [f"/tmp/note{n}" for n in range(4)])) == [0] * 4
"""


def assert_each_event_has_its_call(aw, run):
    paths = {call["uid"]: call["args"]["path"] for call in aw.calls(run, tool="note")}
    writes = {e["call_uid"]: e["path"] for e in aw.events(run, op="write", tool="note")}
    starts = {e["call_uid"]: e["argv"][1] for e in aw.events(run, op="exec", tool="note")}
    assert len(paths) == 4 and writes == starts == paths


def test_a_running_container_is_attached_and_free_after_detach(aw, podman):
    with contextlib.closing(Listener()) as server:
        one, neighbour = (podman.service(name, network="host") for name in ("one", "neighbour"))
        reach, reached = f"reach({server.port})", "127.0.0.1"
        one.do("write('/app/mine'); os.symlink('/app/mine', '/app/link')")
        assert one(reach) == reached
        policy = f"""
            version: 1
            extends: [builtin:service]
            everywhere:
              forbid: {{read: [./link], connect: ["127.0.0.1:{server.port}"]}}
        """
        run, _ = attach(aw, "--container", "one", policy=policy)
        assert (one(reach), neighbour(reach)) == (REFUSED, reached)
        socket.create_connection((reached, server.port)).close()
        client = f"import socket; socket.create_connection(('{reached}', {server.port}))"
        assert REFUSED in podman("exec", "one", "python3", "-c", client, check=False).stderr
        one("read('mine')")

        aw.kill()
        assert one(reach) == REFUSED
        aw.start()
        # It was running before it had any way to the shim.
        one.do(f"sys.path.append({RUN_PYTHON!r}); sys.path_importer_cache.clear()\n{AGENT}")
        assert_each_event_has_its_call(aw, run)
        breaches = [(e["op"], e.get("path") or e["port"]) for e in aw.breaches(run)]
        assert breaches == [*[("connect", server.port)] * 2, ("read", "/app/mine"), breaches[0]]

        aw.cli("detach", "one", check=True)
        for name, cause in (("nobody", "found no container"), ("one", "nonsense")):
            bad = aw.cli(
                "attach", "--container", name, "--policy", aw.policy("version: 1\nnonsense:")
            )
            assert bad.returncode == 2 and cause in bad.stderr
        assert one(reach) == reached
        podman("exec", "one", "python3", "-c", client)
        assert one("note('/tmp/late')") == "Blocked" and "in no run" in one("last")
    record = ended(aw, run)
    assert (record["name"], record["cwd"], record["command"][0]) == (
        "one",
        "/app",
        "/usr/bin/python3",
    )
    assert podman("inspect", "--format", "{{.Id}}", "one").stdout.strip() in record["attached"]


def test_an_annotated_container_is_watched_from_its_first_instruction(aw, podman):
    podman.install("strict", STRICT)
    (podman.root / "app/key").write_text("the key")
    flags = "--annotation", "agentwatch.policy=strict", "--user", "bot", "--read-only", *SHIM
    agent = podman.service("agent", *flags, "--annotation", "agentwatch.name=agent")
    (record,) = aw.runs(name="agent")
    run = record["id"]
    first = aw.events(run)[0]
    assert (record["user"], first["op"], first["argv"][0]) == ("bot", "exec", "/usr/bin/python3")

    agent.do(AGENT)
    assert_each_event_has_its_call(aw, run)
    podman("exec", "agent", RUN_COMMAND, "call", "shell", "--id", "c1", "--", "ls", "/app")
    assert [e["call"] for e in aw.events(run, op="exec", path="/usr/bin/ls")] == ["c1"]
    assert aw.breaches(run) == []  # so nothing that runc did has counted
    assert agent("read('key')") == (REFUSED if aw.engine == "lsm" else "the key")
    assert [event["path"] for event in aw.breaches(run)] == ["/app/key"]
    assert agent.end() == 0
    assert ended(aw, run)["exit_code"] == 0


def test_a_policy_that_says_kill_ends_a_containers_first_process_before_it_starts(aw, podman):
    forbid = "on_forbidden: kill\neverywhere: {forbid: {exec: [touch]}}"
    podman.install("killing", f"version: 1\nextends: [builtin:python]\n{forbid}\n")
    words = podman.run_args("--annotation", "agentwatch.policy=killing")
    done = podman(*words, "touch", "/app/started", check=False)
    assert done.returncode and not (podman.root / "app/started").exists()
    assert [(e["path"], e["prevented"]) for e in aw.breaches()] == [("/usr/bin/touch", True)]


def test_a_container_does_not_start_unless_it_is_attached(aw, podman):
    podman.install("broken", "version: 1\nnonsense: true\n")
    elsewhere = aw.policy("version: 1\nextends: [builtin:service]\n")
    started, runs = podman.root / "app/started", len(aw.runs())

    def start(*flags):
        return podman(*podman.run_args(*flags), "touch", "/app/started", check=False)

    for policy, cause in (("broken", "nonsense"), (elsewhere, "is not the name of a policy")):
        done = start("--annotation", f"agentwatch.policy={policy}")
        assert done.returncode and cause in done.stderr and not started.exists()
    aw.kill()
    done = start("--annotation", "agentwatch.policy=builtin:service")
    assert "needs a standing daemon" in done.stderr and not started.exists()
    assert start().returncode == 0 and started.exists()
    assert len(aw.start().runs()) == runs


def test_host_names_are_those_of_the_containers_network(aw, podman):
    zone = "good.test. 60 A 127.0.0.2\nknown.test. 60 A 127.0.0.3\nbad.test. 60 A 127.0.0.4\n"
    policy = """
        version: 1
        extends: [builtin:python]
        orchestrator: {allow: {connect: ["good.test:80", "known.test:80", "listed.test:80"]}}
    """
    with Host() as host, NameServer(zone).serving(host) as names:
        host.listen("0.0.0.0", 80)
        flags = "--dns", NAME_SERVER, "--dns-search", ".", "--add-host", "listed.test:127.0.0.5"
        network = f"ns:/proc/{os.getpid()}/fd/{host.netns}"
        one = podman.service("one", *flags, network=network)
        assert one("reach(80, 'bad.test')") == "127.0.0.4"
        run, _ = attach(aw, "--container", "one", policy=policy)
        assert one("reach(80, '127.0.0.3')") == "127.0.0.3"  # as if it had looked that up before
        assert one("[reach(80, 'good.test'), reach(80, 'listed.test')]") == [
            "127.0.0.2",
            "127.0.0.5",
        ]
        names.packets.clear()
        assert (one("reach(80, 'bad.test')"), one("reach(80, '127.0.0.4')")) == (
            "gaierror",
            REFUSED,
        )
        assert "bad.test" not in names.names
        free = podman.service("free", *flags, network=network)
        unruled, _ = attach(aw, "--container", "free")
        assert free("reach(80, 'bad.test')") == "127.0.0.4"
        assert [event["host"] for event in aw.events(unruled, port=80)] == ["bad.test"]
        aw.kill()  # only a run whose policy depends on names needs the daemon for them
        assert [each("reach(80, 'good.test')") for each in (one, free)] == ["gaierror", "127.0.0.2"]
        aw.start().cli("detach", run, check=True)
        assert one("reach(80, 'bad.test')") == "127.0.0.4"
        assert aw.breaches(unruled) == []

        one.do("os.makedirs('/var/run/nscd'); socket.socket(1).bind('/var/run/nscd/socket')")
        done = aw.cli("attach", "--container", "one", "--policy", aw.policy(policy))
        if not done.returncode:
            aw.cli("detach", done.stdout.strip(), check=True)
        one.do("os.unlink('/var/run/nscd/socket')")
        assert aw.engine == "lsm" or "through /var/run/nscd/socket" in done.stderr


@pytest.mark.timeout(60 + 15 * CONTAINERS)
def test_short_containers_leave_nothing_behind(aw, podman):
    """The `containers` stage starts 200."""
    words = podman.run_args("--annotation", "agentwatch.policy=builtin:service")
    script = "import socket; s = socket.create_server(('127.0.0.1', 80)); "
    script += "socket.create_connection(('localhost', 80)).send(b'x')"

    def start(number):
        podman(*words, "python3", "-Sc", script, number)

    def when_idle():
        until(lambda: not aw.ask("status")["runs"] and not leftovers(aw), "an idle daemon")
        return [len(os.listdir(f"/proc/{aw.daemon.pid}/{what}")) for what in ("fd", "task")]

    start("first")  # what a daemon opens once
    before, earlier = when_idle(), len(aw.runs())
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(start, range(CONTAINERS)))
    until(lambda: all(map(int.__le__, when_idle(), before)), "descriptors and threads to go")
    runs = aw.runs()[earlier:]
    assert sorted(int(run["command"][-1]) for run in runs) == list(range(CONTAINERS))
    assert {(run["exit_code"], run["lost"], run["lost_unknown"]) for run in runs} == {(0, 0, False)}
    assert all(aw.events(run["id"], op="connect", port=80, outcome="ok") for run in runs)
