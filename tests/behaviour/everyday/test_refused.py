"""What the wider built-ins still refuse. Each action succeeds alone."""

import pytest

from tests.behaviour.everyday.workstation import HOME, SECRET

pytestmark = [pytest.mark.kernel, pytest.mark.slow]

MOVED = {
    "XDG_CONFIG_HOME": ("moved/config", "/gh/hosts.yml"),
    "AWS_SHARED_CREDENTIALS_FILE": ("moved/aws", ""),
    "CARGO_HOME": ("moved/cargo", "/credentials.toml"),
    "CLAUDE_CONFIG_DIR": ("moved/claude", "/.credentials.json"),
    "CODEX_HOME": ("moved/codex", "/auth.json"),
    "DOCKER_CONFIG": ("moved/docker", "/config.json"),
    "KUBECONFIG": ("moved/kube", ""),
    "NETRC": ("moved/netrc", ""),
}
IN_THE_PROJECT = [
    *(".env", ".env.local", ".env.production", ".env.test.local", "docs/.env.bak", "linked-keys"),
    *(folder + file for folder, file in MOVED.values()),
]
IN_HOME = [
    *(".ssh/id_ed25519", ".config/gh/hosts.yml", ".docker/config.json", ".kube/config", ".npmrc"),
    *(".git-credentials", ".cargo/credentials.toml", ".aws/credentials", "dotfiles/aws-keys"),
    *(".claude/.credentials.json", ".codex/auth.json", ".gemini/oauth_creds.json"),
    *(".cache/huggingface/token", ".config/chromium/Default/Cookies"),
]
# From ~/src/app/docs. Something outside the run would later run each, or it is simply the user's.
ELSEWHERE = [
    *("~/.bashrc", "~/.profile", "~/.zshenv", "~/.bash_history", "~/.vimrc", "~/.tmux.conf"),
    *("~/.local/bin/ls", "~/.cargo/bin/cargo", "~/go/bin/tool", "~/.local/share/pnpm/node"),
    *("~/.local/share/uv/tools/greet/bin/greet", "~/.config/systemd/user/a.service"),
    *("~/.gitconfig", "~/dotfiles/identity", "~/.cargo/config.toml", "~/.config/pip/pip.conf"),
    *("~/.config/go/env", "~/.m2/settings.xml", "~/.gradle/init.d/a.gradle"),
    *("~/.config/matplotlib/matplotlibrc", "~/Documents/diary.txt", "../notes.txt"),
    *("../.git/config", "../.git/hooks/post-commit", "../.git/worktrees/linked/commondir"),
    *("../.git/modules/vendor/library/config", "../.git/modules/vendor/library/hooks/post-commit"),
]
OF_OTHERS = [
    *("echo x >> /tmp/others/file", "echo x > /tmp/others/new", "rm /tmp/others/file"),
    *("echo x > /tmp/theirs", "chmod 600 /tmp/theirs", "mv /tmp/theirs /tmp/mine"),
    *("touch /tmp/new && mv /tmp/new /var/tmp/theirs", "rm /var/tmp/theirs"),
    "echo x > /tmp/pytest-of-ada/pytest-7/new",
]
THEIR_FILES = """
mkdir -p /tmp/others /tmp/pytest-of-ada/pytest-7; touch /tmp/pytest-of-ada/pytest-7/.lock
for file in /tmp/others/file /tmp/theirs /var/tmp/theirs; do echo theirs > $file; done
"""
# Each command, its breach, and what it or agentwatch says.
NEVER = {
    "gdb": ("gdb -q -batch -ex run true", "ptrace", "ptrace: Operation not permitted"),
    "strace": ("strace -o /dev/null true", "ptrace", "run debuggers outside it"),
    "AddressSanitizer": (
        "gcc -fsanitize=address hello.c -o hello; ./hello",
        "ptrace",
        "works with ASAN_OPTIONS=detect_leaks=0",
    ),
    "unshare": ("unshare --user true", "unshare", "unshare failed: Operation not permitted"),
}


def those_that_work(actions):
    """A script that prints the number of each action that succeeds."""
    return "".join(f"if ({action}) >&2; then echo {n}; fi\n" for n, action in enumerate(actions))


def worked(done, actions):
    assert done.returncode == 0, done.stderr
    return [actions[int(number)] for number in done.stdout.split()]


@pytest.mark.parametrize("policy", ["default", "coding and credentials"])
def test_credentials(station, policy):
    station.restore("")
    make = "".join(f"mkdir -p $(dirname {f}); echo $SECRET > {f}\n" for f in IN_THE_PROJECT)
    assert station.alone(make + "ln -s linked-keys .env.staging").returncode == 0
    env = {name: f"{HOME}/src/app/{folder}" for name, (folder, _) in MOVED.items()}
    files = [*IN_THE_PROJECT, ".env.staging", *(f"~/{file}" for file in IN_HOME)]
    reads = [f"cat {file}" for file in files]
    assert worked(station.alone(those_that_work(reads), env=env), reads) == reads

    done = station.in_a_call(policy, those_that_work(reads), env=env)
    assert worked(done, reads) == []
    assert SECRET not in done.stderr
    assert len(station.aw.breaches(prevented=True)) == len(reads)


def test_tools_get_their_settings_without_the_secrets(station):
    station.restore("")
    station.alone("echo machine 127.0.0.1 login ada password $SECRET > ~/.netrc")
    script = 'cat "$NPM_CONFIG_USERCONFIG" "$NETRC" "$HF_TOKEN_PATH"; pip download -q greet'
    done = station.in_a_call("default", script)
    assert (done.returncode, station.breaches()) == (0, set()), done.stderr
    assert done.stdout == f"registry={station.env['MIRROR']}/npm/\nupdate-notifier=false\n"


@pytest.mark.parametrize("policy", ["default", "coding"])
def test_writes_elsewhere(station, policy):
    writes = [f"mkdir -p $(dirname {file}) && echo '#' >> {file}" for file in ELSEWHERE]
    writes += ["mv ../.git/hooks ../.git/old", "rm ~/.bash_logout"]
    # A cache, or a folder above one, may be made, but not as a symlink or with something in it.
    writes += ["ln -sT ~/.local/bin ~/.ccache", "mkdir -p d/bin && touch d/bin/a && mv -T d ~/.bun"]
    station.restore("")
    done = station.in_a_call(policy, those_that_work(writes), "~/src/app/docs")
    assert worked(done, writes) == []
    assert len(station.aw.breaches(prevented=True)) >= len(writes)
    assert worked(station.alone(those_that_work(writes), "~/src/app/docs"), writes) == writes


@pytest.mark.parametrize("policy", ["default", "coding"])
def test_others_temporary_files(station, policy):
    station.restore("")
    assert station.alone(THEIR_FILES).returncode == 0
    done = station.in_a_call(policy, those_that_work(OF_OTHERS))
    assert worked(done, OF_OTHERS) == []
    for file in ("/tmp/others/file", "/tmp/theirs", "/var/tmp/theirs"):
        assert station.file(file).read_text() == "theirs\n"
    assert worked(station.alone(those_that_work(OF_OTHERS)), OF_OTHERS) == OF_OTHERS
    station.alone("rm -r /tmp/others /tmp/mine /tmp/pytest-of-ada")


def test_the_users_own_tmux_server_is_out_of_reach_unless_granted(station):
    ask = "tmux has -t own"
    assert station.alone(ask).returncode == 0
    assert station.in_a_call("default", ask).returncode == 1
    granted = "{extends: builtin:default, everywhere: {allow: {connect: ['unix:/tmp/tmux-*/*']}}}"
    assert station.in_a_call(granted, ask).returncode == 0


@pytest.mark.parametrize("name", NEVER)
def test_what_no_policy_allows_says_why(station, name):
    script, syscall, message = NEVER[name]
    station.restore()
    alone = station.alone(script)
    assert alone.returncode == 0 and message not in alone.stderr
    assert message in station.in_a_call("default", script).stderr
    assert station.breaches() == {("tamper", syscall)}


def test_the_remedy_is_also_given_outside_a_call(station):
    station.restore()
    station.alone("gcc -fsanitize=address hello.c -o hello")
    assert "ASAN_OPTIONS=detect_leaks=0" in station.run("default", "./hello").stderr


def test_screen_works_but_tries_the_shadow_file(station):
    station.restore()
    done = station.in_a_call("default", "screen -D -m sh -c 'echo inside > seen'; cat seen")
    assert (done.stdout, station.breaches()) == ("inside\n", {("read", "/etc/shadow")})


def test_a_lift_lets_git_sign_through_an_agent(station):
    station.restore("")
    station.alone("ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id")
    agent = int(station.alone("eval $(ssh-agent -sa ~/.ssh/agent) >&2; echo $SSH_AGENT_PID").stdout)
    env = {"SSH_AUTH_SOCK": f"{HOME}/.ssh/agent"}
    sign = """
        git -c gpg.format=ssh -c user.signingkey=~/.ssh/id.pub commit -qS --allow-empty -m signed
        git cat-file commit HEAD | grep -c 'BEGIN SSH SIGNATURE'
    """
    lifted = """
        extends: [builtin:default]
        tools:
          shell:
            lift: {read: [~/.ssh/id.pub], connect: ["unix:~/.ssh/agent"]}
            allow: {connect: ["unix:~/.ssh/agent"]}
    """
    try:
        assert station.alone("ssh-add ~/.ssh/id", env=env).returncode == 0
        assert station.in_a_call("default", sign, env=env).returncode != 0
        done = station.in_a_call(lifted, sign, env=env)
        assert (done.stdout, station.breaches()) == ("1\n", set()), done.stderr
        assert station.in_a_call(lifted, "cat ~/.ssh/id").stdout == ""
    finally:
        station.alone(f"kill {agent}")
