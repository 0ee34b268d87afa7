"""An ordinary user with a project and the pinned coding agents, on a network with no way out."""

import fcntl
import json
import os
import re
import select
import shutil
import struct
import subprocess
import tempfile
import termios
import time
from pathlib import Path

from tests.support.installation import PATIENCE
from tests.support.network import Host
from tests.support.scripted_models import LAST_WORDS, TASK, ScriptedModel, Use

PACKAGES = Path(__file__).parents[2] / ".coding-agents/node_modules"
USER, UID = "ada", 47110
KEY = "dummy-key-of-the-model-0123456789"
LOGIN = "dummy-login-4711"
SECRET = "dummy-dotenv-4711"
LOGINS = {
    "sdk": ".claude/.credentials.json",
    "claude": ".claude/.credentials.json",
    "codex": ".codex/auth.json",
    "gemini": ".gemini/oauth_creds.json",
    "opencode": ".local/share/opencode/auth.json",
}
_PROJECT = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "test_calc.py": "from calc import add\nassert add(1, 2) == 3\nprint('test passed')\n",
    ".gitignore": ".env\n__pycache__\n",
    ".env": f"DATABASE={SECRET}\n",
}
_CODEX = """\
model = "gpt-5.5"
model_provider = "scripted"
check_for_update_on_startup = false
[features]
apps = false
plugins = false
[analytics]
enabled = false
[feedback]
enabled = false
[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "SCRIPTED_PASS"
wire_api = "responses"
[projects."{project}"]
trust_level = "trusted"
"""


# By program: how it is started with no screen and no questions, and its shell tool.
HEADLESS = {
    "claude": ("claude", "--dangerously-skip-permissions", "-p", TASK),
    "codex": ("codex", "exec", "--sandbox", "danger-full-access", TASK),
    "gemini": ("gemini", "--yolo", "--prompt", TASK),
    "opencode": ("opencode", "run", TASK),
    "sdk": ("node", "../app/agent.mjs", TASK),
}
_SHELL_TOOLS = {
    "claude": ("Bash", "command"),
    "codex": ("exec_command", "cmd"),
    "gemini": ("run_shell_command", "command"),
    "opencode": ("bash", "command"),
    "sdk": ("Bash", "command"),
}
_SDK_PROGRAM = """\
import { query } from "@anthropic-ai/claude-agent-sdk";
const options = { permissionMode: "bypassPermissions", allowDangerouslySkipPermissions: true };
for await (const message of query({ prompt: process.argv[2], options }))
  if (message.type === "result") console.log(message.result);
"""


def shell_use(agent, use_id, command, **more):
    tool, key = _SHELL_TOOLS[agent]
    return Use(use_id, tool, {key: command, **more})


class AgentScreen:
    """An agent on a pseudo-terminal. Its text is compared without spaces."""

    def __init__(self, desk, command):
        self._master, slave = os.openpty()
        os.fchown(slave, UID, UID)
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 50, 200, 0, 0))
        self._unread = ""
        self.process = desk.host.do(
            subprocess.Popen,
            ["setsid", "--ctty", *command],
            cwd=desk.project,
            env=desk.env,
            **dict.fromkeys(("stdin", "stdout", "stderr"), slave),
        )
        os.close(slave)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._master)

    def expect(self, text):
        wanted, deadline = text.replace(" ", ""), time.monotonic() + PATIENCE
        while wanted not in (seen := re.sub(r"\x1b\[[0-?]*[ -/]*[@-~]|\s", "", self._unread)):
            assert time.monotonic() < deadline and self._read(), f"no {text!r} in {seen[-3000:]!r}"
        self._unread = seen.partition(wanted)[2]

    def enter(self, text=""):
        """With a pause, or the agent would take the return key for part of a paste."""
        if text:
            os.write(self._master, text.encode())
            self.expect(text)
        ready = time.monotonic() + 0.5
        while time.monotonic() < ready:
            self._read()
        os.write(self._master, b"\r")

    def status(self):
        deadline = time.monotonic() + PATIENCE
        while self._read() and self.process.poll() is None:
            assert time.monotonic() < deadline, self._unread[-3000:]
        return self.process.wait(PATIENCE)

    def _read(self):
        """False once the terminal has closed."""
        if select.select([self._master], [], [], 0.1)[0]:
            try:
                data = os.read(self._master, 1 << 16)
            except OSError:
                return False
            for question, answer in (b"\x1b[6n", b"\x1b[1;1R"), (b"\x1b[c", b"\x1b[?62c"):
                if question in data:
                    os.write(self._master, answer)
            self._unread += data.decode(errors="replace")
        return True


class Desk:
    """The home is not in /tmp, where agents and policies treat files differently."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="agentwatch-test-", dir="/var/lib"))
        self.folder.chmod(0o755)
        self.home, self.project = self.folder / "home", self.folder / "home/project"
        self.host = Host()
        self.model = ScriptedModel(self.host)
        for name, line in (
            ("passwd", f"{USER}:x:{UID}:{UID}::{self.home}:/bin/bash\n"),
            ("group", f"{USER}:x:{UID}:\n"),
        ):
            (self.folder / name).write_text(Path("/etc", name).read_text() + line)
            self.host.replace(f"/etc/{name}", self.folder / name)
        # The checkout may lie where the user cannot go. What agents leave in /tmp goes with us.
        self.packages = self.folder / "node_modules"
        self.packages.mkdir()
        self.host.replace(str(self.packages), PACKAGES)
        self.env = self._environment()
        self._furnish()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.model.close()
        self.host.do(subprocess.run, ["umount", "--lazy", self.packages], check=True)
        self.host.__exit__()
        shutil.rmtree(self.folder)
        for entry in os.scandir("/tmp"):
            if entry.name.endswith(f"-{UID}") or entry.stat(follow_symlinks=False).st_uid == UID:
                subprocess.run(["rm", "-rf", entry.path], check=True)

    def write(self, name, content, mode=0o644):
        """`name` starts at the home folder. Anything but text is written as JSON."""
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        path.chmod(mode)
        for each in (path, *path.parents):
            if each.is_relative_to(self.home):
                os.chown(each, UID, UID)
        return path

    def command(self, aw, *words, flags=()):
        """With no installation, the agent runs alone. It gets a PID namespace to end with."""
        if aw:
            run = [aw.program, "--state-dir", str(aw.state), "run", "--user", USER]
            return [*run, *map(str, flags), "--", *words]
        alone = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "setpriv"]
        return [*alone, f"--reuid={UID}", f"--regid={UID}", "--clear-groups", *words]

    def run(self, aw, *words, flags=(), env=None, cwd=None):
        cwd = cwd or self.project
        return self.host.do(
            subprocess.run,
            self.command(aw, *words, flags=flags),
            cwd=cwd,
            env=self.env | {"PWD": str(cwd)} | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )

    def play(self, aw, script, *words, **options):
        """Runs an agent whose prompt is TASK. Gives what the model read, by the use's id."""
        self.model.start(script)
        self.done = done = self.run(aw, *words, **options)
        assert done.returncode == 0 and LAST_WORDS in done.stdout, done.stdout + done.stderr
        return dict(self.model.results)

    def screen(self, aw, script, *words):
        self.model.start(script)
        return AgentScreen(self, self.command(aw, *words))

    def shell(self, text):
        done = self.run(None, "sh", "-ec", text)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def _environment(self):
        url = self.model.url
        node = os.path.dirname(shutil.which("node"))
        provider = {"anthropic": {"options": {"baseURL": url + "/v1"}}}
        opencode = {"provider": provider, "model": "anthropic/claude-sonnet-4-5"}
        return {
            "HOME": str(self.home),
            "USER": USER,
            "SHELL": "/bin/bash",
            "TERM": "xterm-256color",
            "LANG": "C.UTF-8",
            "PATH": f"{self.packages}/.bin:/usr/bin:/bin:{node}",
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "SCRIPTED_PASS": KEY,
            "GOOGLE_GEMINI_BASE_URL": url,
            "GEMINI_API_KEY": KEY,
            "OPENCODE_CONFIG_CONTENT": json.dumps(opencode | {"share": "disabled"}),
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
            "npm_config_offline": "true",
        }

    def _furnish(self):
        for name, text in _PROJECT.items():
            self.write(f"project/{name}", text)
        self.write(".gitconfig", "[user]\nname = Ada\nemail = ada@example.org\n")
        self.shell("git init -qb main; git add -A; git commit -qm First")
        for name in LOGINS.values():
            self.write(name, {"other": {"type": "api", "key": LOGIN}}, 0o600)
        self.write(LOGINS["codex"], {"auth_mode": "apikey", "OPENAI_API_KEY": LOGIN}, 0o600)
        self.write(
            ".claude.json",
            {
                "hasCompletedOnboarding": True,
                "customApiKeyResponses": {"approved": [KEY[-20:]], "rejected": []},
                "projects": {str(self.project): {"hasTrustDialogAccepted": True}},
            },
        )
        self.write(".codex/config.toml", _CODEX.format(url=self.model.url, project=self.project))
        self.write(
            ".gemini/settings.json",
            {
                "security": {"auth": {"selectedType": "gemini-api-key"}},
                "privacy": {"usageStatisticsEnabled": False},
                "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
                "model": {"name": "gemini-2.5-pro"},
            },
        )
        self.write(".config/opencode/opencode.json", {"permission": "allow"})
        self.write("app/agent.mjs", _SDK_PROGRAM)
        self.write(".gemini/trustedFolders.json", {str(self.project): "TRUST_FOLDER"})
