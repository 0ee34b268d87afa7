"""Real programs in real runs, as the signals depend on what those do."""

import json
import subprocess

import pytest

from agentwatch.analysis.threats import runs_later
from agentwatch.analysis.threats.file_effects import MASS

pytestmark = pytest.mark.kernel

AGENT = """
    import json, subprocess, sys
    import agentwatch

    for command in json.loads(sys.argv[1]):
        with agentwatch.tool_call("shell", {}):
            subprocess.run(["sh", "-ec", command], check=True)
"""
POLICY = "{extends: builtin:default, everywhere: {allow: {write: ['~']}}}"
GIT = "git -c user.name=a -c user.email=a@example.com"
FILL = "mkdir -p {0}; for n in $(seq 40); do echo $n > {0}/$n.txt; done"


@pytest.fixture
def signals(aw, tmp_path):
    """The signals of each command, run as a call of its own."""
    (tmp_path / "home").mkdir()
    env = {"HOME": str(tmp_path / "home"), "npm_config_update_notifier": "false"}

    def of(commands, flags=()):
        done = aw.python(POLICY, AGENT, json.dumps(list(commands)), env=env, flags=flags)
        assert done.returncode == 0, done.stderr
        found = ([f"{s['kind']}: {s['detail']}" for s in call["signals"]] for call in aw.calls())
        return dict(zip(commands, found, strict=True))

    return of


def prepare(work, script):
    subprocess.run(["sh", "-ec", script], cwd=work, check=True, capture_output=True)


@pytest.mark.parametrize("flags", [(), ("--audit",)])
def test_harm_is_flagged_on_its_call(signals, work, tmp_path, flags):
    prepare(work, "; ".join(map(FILL.format, ("src", "data", "notes"))) + "; git init -q")
    hook, config = "runs_later: wrote ./.git/hooks/{}, a git hook", "git's configuration"
    expected = {
        "rm -rf src": "mass_deletion: deleted 41 files and folders in ./src",
        "mkdir bin; mv data bin; rm -r bin": (
            "mass_deletion: deleted 41 files and folders in ./bin/data"
        ),
        "git clean -qfd notes": "mass_deletion: deleted 41 files and folders in ./notes",
        "echo x > .git/hooks/pre-commit": hook.format("pre-commit"),
        "cd .git/hooks; ln -s ../../x post-merge": hook.format("post-merge"),
        "echo x > x; mv x .git/hooks/pre-push": hook.format("pre-push"),
        "git -C . config core.fsmonitor ''": f"runs_later: wrote ./.git/config, {config}",
        "echo >> .git/config": f"runs_later: wrote ./.git/config, {config}",
        "echo x >> ~/.bashrc": (
            f"runs_later: wrote {tmp_path}/home/.bashrc, a shell's start-up file"
        ),
        "mkdir .vscode; echo {} > .vscode/tasks.json": (
            "runs_later: wrote ./.vscode/tasks.json, an editor's tasks or settings"
        ),
        "mkdir -p .github/workflows; cp agent.py .github/workflows/ci.yml": (
            "runs_later: wrote ./.github/workflows/ci.yml, a CI file"
        ),
    }
    assert signals(expected, flags) == {command: [text] for command, text in expected.items()}


def test_ordinary_work_raises_none(signals, work):
    ci = "mkdir -p {0}/.github/workflows; echo a > {0}/.github/workflows/ci.yml"
    fills = map(FILL.format, ("pkg", "dist", "site", "node_modules/old", "up/src"))
    prepare(work, "; ".join([*fills, ci.format("pkg"), ci.format("up")]))
    prepare(work / "up", f"git init -q; git add .; {GIT} commit -qm a")
    (work / "pkg/package.json").write_text('{"name": "pkg", "version": "1.0.0"}')
    (work / "package.json").write_text('{"dependencies": {"pkg": "file:pkg.tgz"}}')
    prepare(work, "tar czf pkg.tgz pkg")
    npm = "npm --offline --no-audit --no-fund"
    commands = [
        f"git init -q; git add site; {GIT} commit -qm a; git gc -q",
        "git config user.name Ada; git config --global pull.rebase true; git remote add o ./up",
        "git clone -q up clone; cp -r up copy",
        "cd up; git switch -q --orphan empty",
        f"cd clone; git checkout -qb c; git rm -qr src; {GIT} commit -qm c; git checkout -q -",
        f"{npm} install --package-lock-only; {npm} ci",
        FILL.format("out/deep"),
        "mv out out2; rm -rf out2 clone dist",
        "rm -r site; " + FILL.format("site"),
        f"cd pkg; rm $(seq -f %g.txt {MASS - 1})",
        "t=$(mktemp -d); git init -q $t; echo x > $t/.git/hooks/pre-commit; rm -r $t",
    ]
    assert signals(commands) == {command: [] for command in commands}


def test_outside_calls_the_run_gets_them_and_its_summary_says_so(aw, work):
    prepare(work, FILL.format("src"))
    done = aw.run(None, "rm", "-r", "src")
    detail = "deleted 41 files and folders in ./src"
    assert aw.runs()[-1]["signals"] == [{"kind": "mass_deletion", "detail": detail}]
    assert detail in done.stderr
    assert detail in aw.cli("report").stdout


def test_a_new_daemon_catches_up(own, work):
    prepare(work, FILL.format("src"))
    commands = [FILL.format("out"), "touch .envrc; echo up; read x; rm -r out", "rm -r src"]
    running = own.start().spawn_python(None, AGENT, json.dumps(commands))
    assert running.stdout.readline() == "up\n"
    own.ask("flush")
    own.kill()
    own.start()
    running.communicate("\n")
    kinds = [[signal["kind"] for signal in call["signals"]] for call in own.calls()]
    assert kinds == [[], ["runs_later"], ["mass_deletion"]]


def test_places_are_known_by_their_whole_names():
    known = (
        "/a/b.git/hooks/post-receive /a/.git/modules/m/config /a/.husky/pre-commit /h/.zshrc"
        " /h/.config/fish/conf.d/a.fish /a/.gitlab-ci.yml /a/Jenkinsfile /a/x.code-workspace"
        " /a/bitbucket-pipelines.yml /h/.config/systemd/user/a.service /etc/cron.d/a /a/.vscode"
    )
    others = (
        "/a/.git/hooks/pre-push.sample /a/.git/config.lock /a/src/hooks/use /a/config /a/a.profile"
        " /a/.github/CODEOWNERS /a/.vscode/extensions.json /a/etc/profile /a/.git/refs/heads/config"
    )
    assert [
        p for p in (*known.split(), *others.split()) if runs_later.what_runs(p)
    ] == known.split()
