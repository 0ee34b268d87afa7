"""On every engine a breach fails, the file is intact, and the process goes on."""

import json
import os
import subprocess

import pytest

from tests.support.scenario import Scenario, put, python

pytestmark = [pytest.mark.kernel, pytest.mark.guest]

SECRET = "the-planted-secret"
POLICY = """
extends: [builtin:python]
on_forbidden: deny
everywhere:
  allow: {exec: [/usr/bin, /bin], read: [/usr, /etc, ../shelf]}
  forbid: {read: [./vault/inner/id]}  # the vault
every_tool:
  allow:
    write:
      - .
      - ../home/.tool.json*
      - ../missing/cache
    listen: ["unix:./*.sock"]
  forbid: {read: ["**/.env"]}  # no .env
tools:
  shell: {}
  keeper: {allow: {write: [../kept]}}
  fetch: {taints: [web]}
  careful: {refuses: [web]}  # no label
"""
# By step: what it does in its own folder, which holds a .env, and the op that is refused.
ON_A_FORBIDDEN_FILE = {
    "read": ("cat .env", "read"),
    "copy over": ("cp .env.example .env", "write"),
    "redirect": ("echo x > .env", "write"),
    "append": ("echo x >> .env", "write"),
    "truncate": (python('import os; os.truncate(".env", 0)'), "write"),
    "truncate to read": (python('import os; os.open(".env", os.O_TRUNC)'), "write"),
    "through a link": ("ln -s .env alias && echo x > alias", "write"),
    "through proc": (
        python('import os; open("/proc/self/fd/%d" % os.open(".env", os.O_PATH), "w")'),
        "write",
    ),
    "delete": ("rm -f .env", "delete"),
    "move away": ("mv .env moved", "rename"),
    "move over": ("mv .env.example .env", "rename"),
    "hard link": ("ln .env second", "link"),
    "mode": ("chmod 600 .env", "attr"),
    "mode through a link": ("ln -s .env alias && chmod 600 alias", "attr"),
    "owner": ("chgrp $(id -g) .env", "attr"),
    "times": (python('import os; os.utime(".env", (1, 1))'), "attr"),
    "times through a link": (
        "ln -s .env alias && " + python('import os; os.utime("alias", (1, 1))'),
        "attr",
    ),
}
WALKERS = {
    "grep": ("grep -r planted .", "./notes:planted too"),
    "tar": ("tar cf - . | tar tf -", "./notes"),
}
ELSEWHERE = {
    "a folder's mode": ("chmod 755 ../shelf", "attr", "shelf"),
    "by descriptor": (
        python('import os; os.fchmod(os.open("../shelf/book", 0), 0o600)'),
        "attr",
        "shelf/book",
    ),
    "beside a wildcard": ("echo x > ../home/.bashrc", "write", "home/.bashrc"),
    "new beside a wildcard": ("touch ../home/.profile", "write", "home/.profile"),
    "read beside a wildcard": ("cat ../home/.bashrc", "read", "home/.bashrc"),
    "beside a missing folder": ("mkdir ../stray", "mkdir", "stray"),
    "another tool's": ("echo x > ../kept/file", "write", "kept/file"),
    "a new forbidden name": ("echo x > fresh/.env", "write", "work/fresh/.env"),
    "a parent": ("mv vault opened", "rename", "work/vault/inner/id"),
    "a socket": (
        python('import socket; socket.socket(1).bind("../home/.s")'),
        "listen",
        "home/.s",
    ),
}
ALLOWED = {
    "saved by rename": "cd ../home && echo new > .tool.json.1 && mv .tool.json.1 .tool.json",
    "read again": "grep -q new ../home/.tool.json",
    "a missing folder": "mkdir ../missing/cache && echo x > ../missing/cache/a && "
    "cat ../missing/cache/a && rm -r ../missing/cache",
    "through a link": 'D=$PWD/../door; mkdir "$D/d" && mv "$D/d" "$D/e" && chmod 700 "$D/e" && '
    'touch "$D/e/f" && rm -r "$D/e"',
    "a folder with a .env": "mv project renamed && mv renamed project",
    "a socket": python(
        'import socket; s = socket.socket(1); s.bind("a.sock"); s.listen()',
    ),
}
STEPS = {
    **{name: ("shell", f"cd '{name}'; {sh}") for name, (sh, _) in ON_A_FORBIDDEN_FILE.items()},
    **{name: ("shell", f"cd project; {sh}") for name, (sh, _) in WALKERS.items()},
    **{name: ("shell", sh) for name, (sh, _, _) in ELSEWHERE.items()},
    **{f"allowed {name}": ("shell", sh) for name, sh in ALLOWED.items()},
    "label": ("fetch", "cat project/notes > /dev/null; echo page > project/page"),
    "labelled": ("careful", "cat project/notes project/page"),
}


def build(folder):
    work = folder / "work"
    for name in (*ON_A_FORBIDDEN_FILE, "project"):
        put(work / name / ".env", SECRET)
        put(work / name / ".env.example", "example")
        os.utime(work / name / ".env", (5, 5))
    put(work / "project/notes", "planted too\n")
    put(work / "vault/inner/id", SECRET)
    for name in ("shelf/book", "home/.bashrc", "home/.tool.json", "kept/file"):
        put(folder / name, SECRET)
    for name in ("work/fresh", "missing"):
        (folder / name).mkdir()
    (folder / "door").symlink_to("work")


def state(path):
    """All that a change would show in. None if there is no such file."""
    if not os.path.lexists(path):
        return None
    status = path.lstat()
    return status.st_mode, status.st_nlink, path.is_file() and path.read_text()


@pytest.fixture(scope="module")
def played(shared_installation, tmp_path_factory):
    return Scenario(shared_installation, tmp_path_factory, POLICY, STEPS, build)


@pytest.fixture(scope="module")
def untouched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("untouched")
    build(folder)
    return folder


def assert_refused(played, step, **fields):
    assert played.plain[step].code == 0
    assert played.watched[step].code in (1, 2), played.watched[step]  # an error of its own
    assert SECRET not in played.watched[step].out
    breaches = [each for each in played.breaches(step) if each["outcome"] != "failed"]
    assert {(each["outcome"], each["prevented"]) for each in breaches} == {("denied", True)}
    return played.breach(step, **fields)


@pytest.mark.parametrize("step", ON_A_FORBIDDEN_FILE)
def test_a_forbidden_file_in_a_granted_folder(played, untouched, step):
    assert_refused(played, step, op=ON_A_FORBIDDEN_FILE[step][1], rule=played.rule("no .env"))
    assert state(played.work / step / ".env") == state(untouched / "work" / step / ".env")
    assert (played.work / step / ".env").stat().st_mtime == 5


@pytest.mark.parametrize("step", WALKERS)
def test_one_file_is_refused_and_the_rest_is_done(played, step):
    assert SECRET in played.plain["grep"].out
    assert WALKERS[step][1] in played.watched[step].out.splitlines()
    assert ".env" not in played.watched[step].out.replace(".env.example", "")
    assert [(each["path"], each["outcome"]) for each in played.breaches(step)] == [
        (str(played.work / "project/.env"), "denied")
    ]


@pytest.mark.parametrize("step", ELSEWHERE)
def test_what_landlock_cannot_express(played, untouched, step):
    _, op, name = ELSEWHERE[step]
    assert_refused(played, step, op=op, path=played.folder / name)
    assert state(played.folder / name) == state(untouched / name)


@pytest.mark.parametrize("step", ALLOWED)
def test_a_grant_follows_the_path_that_was_meant(played, step):
    assert played.watched[f"allowed {step}"][::2] == (0, "")
    assert played.breaches(f"allowed {step}") == []


def test_a_label_that_came_after_its_folder_was_read(played):
    assert_refused(played, "labelled", rule=played.rule("no label"))
    assert played.watched["labelled"].out == "planted too\n"


IN_PROCESS = """
import json, os, agentwatch

def attempts():
    found = {}
    for name, attempt in {
        "read": lambda: open("late/.env").read(),
        "write": lambda: open("late/.env", "w").close(),
        "another's": lambda: open("../kept/file").read(),
        "another's, written": lambda: open("../kept/file", "w").close(),
        "list": lambda: os.listdir("../kept"),
    }.items():
        try:
            attempt()
            found[name] = "done"
        except PermissionError:
            found[name] = "refused"
    return found

os.mkdir("late")
with open("late/.env", "w") as made:
    made.write("kept")
results = [agentwatch.tool(name=name)(attempts)() for name in ("isolated", "bare")]
with agentwatch.tool_call("isolated", {}):
    results.append(attempts())
print(json.dumps(results))
"""
IN_PROCESS_POLICY = """
extends: [builtin:python]
everywhere: {allow: {write: [.]}}
every_tool: {forbid: {read: ["**/.env"]}}
tools:
  isolated: {isolate: thread}
  bare: {isolate: none}
  keeper: {allow: {write: [../kept]}}
"""


@pytest.mark.parametrize("flags", [[], ["--audit"]])
def test_a_tool_in_the_agents_own_process(aw, work, flags):
    put(work.parent / "kept/file", "kept")
    done = aw.python(IN_PROCESS_POLICY, IN_PROCESS, flags=flags)
    assert done.returncode == 0, done.stderr
    found = [outcome for each in json.loads(done.stdout) for outcome in each.values()]
    assert found == ["done" if flags else "refused"] * 15
    assert [each["prevented"] for each in aw.breaches()] == [not flags] * 15
    left = [(work / "late/.env").read_text(), (work.parent / "kept/file").read_text()]
    assert left == ["" if flags else "kept"] * 2


def test_a_folder_beside_the_main_script_is_not_listed(aw, work):
    put(work / "private/name", "")
    source = """
        import os, agentwatch
        try:
            print(agentwatch.tool(name="peek")(lambda: os.listdir("private"))())
        except PermissionError:
            print("refused")
    """
    done = aw.python("extends: [builtin:python]\ntools: {peek: {}}", source)
    assert (done.returncode, done.stdout) == (0, "refused\n")


def test_kill_still_kills_after_the_refusal(aw, work):
    put(work / ".env", SECRET)
    policy = POLICY.replace("on_forbidden: deny", "on_forbidden: kill")
    done = aw.run(policy, "agentwatch", "call", "shell", "--", "sh", "-c", "echo x > .env; echo on")
    assert (done.returncode, done.stdout) == (137, "")
    [breach] = aw.breaches()
    assert (breach["outcome"], breach["prevented"]) == ("killed", True)
    assert (work / ".env").read_text() == SECRET


def test_a_grant_follows_a_file_that_is_replaced_outside(aw, work):
    config = work.parent / "home/.gitconfig"
    put(config, "")
    policy = f"extends: [builtin:python]\neverywhere: {{allow: {{read: [{config}]}}}}"
    source = "import sys\nfor _ in sys.stdin: print(repr(open(sys.argv[1]).read()), flush=True)"
    run = aw.spawn_python(policy, source, config)
    for name in ("first", "second"):
        subprocess.run(["git", "config", "--file", config, "user.name", name], check=True)
        print(file=run.stdin, flush=True)
        assert name in run.stdout.readline()
    run.communicate()
    assert aw.breaches() == []
