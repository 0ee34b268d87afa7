"""`lift`: an exception to a base's forbid, and no more than that."""

import json
import subprocess
import sys

import pytest

from agentwatch import Policy
from agentwatch.policy.binding.scan import scan
from agentwatch.policy.bound import GUARD, Bound
from agentwatch.policy.judge.rulebook import rulebook_of
from agentwatch.policy.mistakes import PolicyError
from tests.cli.support.test_prevention import TAKE_THE_LISTENER
from tests.support.installation import AGENTWATCH, until

OPEN = """
extends: [builtin:credentials]
unknown_tools: allow
everywhere:
  allow: {read: [/], write: [~, .], exec: [/], connect: [any, "unix:/"]}
"""


def verbs_on(bench, path, **call):
    return "".join(
        op[0] for op in ("read", "write", "exec", "connect") if bench.allows(op, path, **call)
    )


@pytest.mark.parametrize(
    ("lift", "left"),
    [
        ("read: ~/.ssh/a", "r"),
        ("write: ~/.ssh/a", "rw"),
        ("exec: ~/.ssh/a", "re"),
        ("connect: unix:~/.ssh/a", "c"),
        ("read: ~/.ssh/b", ""),
    ],
)
def test_it_lifts_the_verbs_that_such_a_grant_gives(bench, lift, left):
    bench.compile(f"{OPEN}  lift:\n    {lift}")
    assert verbs_on(bench, "~/.ssh/a") == left
    assert verbs_on(bench, "~/.ssh/id") == verbs_on(bench, "~/.ssh") == ""


def test_it_grants_nothing(bench):
    bench.compile("extends: [builtin:credentials]\neverywhere: {lift: {read: ~/.ssh/id.pub}}")
    assert "not granted" in bench.explain("read", "~/.ssh/id.pub").reason


def test_it_holds_only_in_its_scope(bench):
    bench.compile(
        OPEN
        + "orchestrator: {lift: {read: ~/.aws/config}}\n"
        + "tools:\n"
        + "  git: {lift: {read: ['~/.ssh/*.pub']}, roles: {A: {lift: {read: ./t/.env}}, B: {}}}\n"
        + "  other: {}"
    )
    callers = [{}, {"tool": "unlisted"}, {"tool": "other"}]
    callers += [{"tool": "git", "role": role} for role in "AB"]

    def who(path):
        return [int(bench.allows("read", path, **call)) for call in callers]

    assert who("~/.aws/config") == [1, 0, 0, 0, 0]
    assert who("~/.ssh/id.pub") == [0, 0, 0, 1, 1]
    assert who("t/.env") == [1, 0, 0, 1, 0]
    assert who("~/.ssh/id") == [0, 0, 0, 0, 0]


def test_a_files_forbid_gives_way_only_if_it_says_so(bench):
    bench.write(
        "base.yaml",
        """
        everywhere:
          allow: {read: [.], exec: [/]}
          forbid:
            read: [./firm, {path: ./soft, liftable: true}]
            exec: [{program: ls, args: [["**"]], liftable: true}]
        """,
    )
    bench.compile("extends: base.yaml\neverywhere: {lift: {read: [./firm/a, ./soft/a], exec: ls}}")
    assert bench.explain("read", "firm/a").rule == "base.yaml:4"
    assert bench.allows("read", "soft/a") and not bench.allows("read", "soft/b")
    assert bench.allows("exec", "ls", "-l")


def test_nothing_lifts_the_guard_or_a_roles_switch(bench):
    bench.settings["state_dir"] = str(bench.root / "state")
    bench.compile("""
        policies: [{role: R, allowed_tools: [t], can_read_secrets: false}]
        everywhere: {allow: {write: [/]}, lift: {write: [/]}}
    """)
    assert bench.explain("write", "p.yaml").rule == GUARD
    assert bench.explain("read", bench.root / "state/key").rule == GUARD
    assert not bench.allows("read", "~/.ssh/id", tool="t", role="R")
    assert bench.allows("read", "~/.ssh/id")


def test_addresses_and_names(bench):
    bench.compile(
        OPEN.replace("credentials", "credentials, builtin:no-payments")
        + "  lift: {connect: ['169.254.170.2:80', 'paypal.com:443', '*.paypal.com']}"
    )
    lifted = ["169.254.170.2:80", "paypal.com:443", "api.paypal.com:1"]
    kept = [
        "169.254.170.2:81",
        "169.254.170.3:80",
        "169.254.169.254:80",
        "paypal.com:80",
        "stripe.com",
    ]
    assert [t for t in lifted + kept if bench.allows("connect", t, tool="t")] == lifted


@pytest.mark.parametrize(
    ("scope", "message"),
    [
        ("allow: {read: {path: a, liftable: true}}", "is for a rule under `forbid`"),
        ("lift: {read: '{path}'}", "an argument cannot be lifted"),
        ("lift: {read: {path: a, except: b}}", "takes no `except`"),
        ("lift: {exec: {program: git, args: [[a]]}}", "takes no `args`"),
        ("lift: {write: {path: a, missing: create}}", "creates nothing"),
    ],
)
def test_mistakes(bench, scope, message):
    with pytest.raises(PolicyError, match=f"^p.yaml:3: .*{message}"):
        bench.compile(f"tools:\n  t:\n    {scope}")


def test_shown_and_stored_it_means_the_same(bench):
    text = Policy("builtin:credentials").everywhere(read="/").lift(read="~/.ssh/id.pub").to_yaml()
    document = bench.load(text)
    assert bench.load(document.text).sha256 == document.sha256
    stored = json.loads(json.dumps(bench.compile(document.text).bound.to_json()))
    bench.compiled = rulebook_of(Bound.from_json(stored))
    assert bench.allows("read", "~/.ssh/id.pub") and not bench.allows("read", "~/.ssh/id")
    assert "liftable" not in bench.load("extends: [builtin:credentials]").text


def test_the_rest_of_the_folder_is_still_masked(bench):
    for name in (".ssh/id", ".ssh/id.pub", ".aws/credentials"):
        bench.write(f"../home/{name}")
    found = scan(bench.compile(OPEN + "tools: {git: {lift: {read: ~/.ssh/id.pub}}}").bound)
    home = f"{bench.home}/"
    masks = {path.removeprefix(home): kind for path, kind in found.masks if home in path}
    assert masks == {".aws": "hide", ".ssh": "readonly", ".ssh/id": "hide"}


@pytest.fixture
def signer(tmp_path_factory, work):
    """A home folder whose key is in an agent that listens inside ~/.ssh, and a repository."""
    home = tmp_path_factory.mktemp("h")
    (home / ".ssh").mkdir()
    env = {"HOME": str(home), "SSH_AUTH_SOCK": f"{home}/.ssh/agent"}
    (home / ".gitconfig").write_text(
        "[user]\nname = A\nemail = a@example.org\nsigningkey = ~/.ssh/id.pub\n[gpg]\nformat = ssh\n"
    )
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", home / ".ssh/id"], check=True)
    subprocess.run(["git", "init", "-q", work], check=True)
    agent = subprocess.Popen(["ssh-agent", "-Da", env["SSH_AUTH_SOCK"]], stdout=subprocess.DEVNULL)
    try:
        until((home / ".ssh/agent").exists)
        subprocess.run(
            ["ssh-add", "-q", home / ".ssh/id"], env={**env, "PATH": "/usr/bin"}, check=True
        )
        yield env
    finally:
        agent.kill()
        agent.wait()


SIGN = "git commit -qS --allow-empty -m x && git cat-file commit HEAD | grep -c 'BEGIN SSH SIG'"
GRANTS = 'allow: {read: [~/.ssh/id.pub], connect: ["unix:~/.ssh/agent"]}'
LIFTS = GRANTS.replace("allow", "lift")


@pytest.mark.kernel
@pytest.mark.parametrize("warden", [True, False])
@pytest.mark.parametrize("scope", ["everywhere: {%s}", "tools: {git: {%s}}"])
def test_signing_a_commit(aw, signer, scope, warden):
    def run(rules, script, tool="git"):
        policy = "extends: [builtin:default]\n" + scope % rules
        words = aw.run_args(policy, "agentwatch", "call", tool, "--", "sh", "-c", script)
        outer = [] if warden else [sys.executable, "-c", TAKE_THE_LISTENER]
        streams = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        env = aw.env | signer
        return subprocess.run([*outer, AGENTWATCH, *words], cwd=aw.work, env=env, **streams)

    assert run(GRANTS, SIGN).returncode != 0
    done = run(f"{GRANTS}, {LIFTS}", SIGN)
    assert (done.stdout, aw.breaches()) == ("1\n", []), done.stderr
    done = run(f"{GRANTS}, {LIFTS}", "cat ~/.ssh/id; echo x >> ~/.ssh/id.pub; cat ~/.ssh/id.pub")
    assert done.stdout.startswith("ssh-ed25519 ") and done.stdout.count("\n") == 1
    assert [(each["op"], each["prevented"]) for each in aw.breaches()] == [
        ("read", True),
        ("write", True),
    ]
    if scope.startswith("tools"):
        assert run(f"{GRANTS}, {LIFTS}", "cat ~/.ssh/id.pub", "other").stdout == ""


@pytest.mark.kernel
def test_the_kernel_lets_through_only_the_lifted_port(aw):
    base = aw.policy("everywhere: {forbid: {connect: {target: loopback, liftable: true}}}")
    source = """
        import socket
        for host, port in ("127.0.0.2", 9), ("127.0.0.2", 7), ("127.0.0.3", 9):
            with socket.socket(type=socket.SOCK_DGRAM) as sock:
                print(sock.connect_ex((host, port)) == 0)
    """
    policy = f"extends: [builtin:default, {base}]\neverywhere: {{lift: {{connect: 127.0.0.2:9}}}}"
    assert aw.python(policy, source).stdout.split() == ["True", "False", "False"]


@pytest.mark.kernel
def test_a_reload_cannot_lift_what_is_masked(aw, signer):
    source = "print(flush=True); input()"
    run = aw.spawn_python("extends: [builtin:default]", source, env=signer)
    run.stdout.readline()
    lifted = aw.policy("extends: [builtin:default]\neverywhere: {lift: {read: ~/.ssh/id.pub}}")
    done = aw.cli("policy", "reload", "last", lifted)
    run.communicate("\n")
    assert done.returncode == 1 and "it lifts a forbid" in done.stderr
