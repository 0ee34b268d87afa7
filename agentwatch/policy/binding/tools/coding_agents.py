"""Where coding agents keep their own files, and the folders that their options add."""

import os
import re
from collections.abc import Iterator

from agentwatch.policy.binding.disk import head
from agentwatch.policy.binding.found import Found, listing
from agentwatch.policy.binding.tools import scratch
from agentwatch.policy.binding.tools.home import MAX_SETTINGS, UserHome
from agentwatch.policy.bound import Bound

# By built-in policy. An undo must not take back a conversation, and keeps no copy of a login.
_STATE = {
    "builtin:claude-code": ("claude", "state/claude"),
    "builtin:codex": ("codex",),
    "builtin:gemini-cli": ("~/.gemini", "$GEMINI_CLI_HOME/.gemini"),
    "builtin:opencode": ("data/opencode", "state/opencode", "config/opencode", "data/opentui"),
}
_SETTINGS = (
    *("claude/settings.json", "codex/config.toml", "~/.gemini/settings.json"),
    *("config/opencode/opencode.json", "config/opencode/opencode.jsonc"),
)
_KEY = re.compile(
    r"""(ANTHROPIC_(API_KEY|AUTH_TOKEN)|OAUTH_TOKEN|(?-i:apiKey)|bearer_token)["']?\s*[:=]\s*["'][^{$"']""",
    re.IGNORECASE,
)
_ON = r'"\s*:\s*"?(1|true)'
_CLOUDS = {
    "CLAUDE_CODE_USE_BEDROCK" + _ON: ("~/.aws", "$AWS_SHARED_CREDENTIALS_FILE", "$AWS_CONFIG_FILE"),
    f'(CLAUDE_CODE_USE_VERTEX|GOOGLE_GENAI_USE_VERTEXAI){_ON}|"vertex-ai"': (
        "config/gcloud/application_default_credentials.json",
        "$CLOUDSDK_CONFIG/application_default_credentials.json",
    ),
}
_PROGRAMS = ("claude", "codex", "gemini", "opencode")
_ADDING = ("--add-dir", "--include-directories", "--cd", "-C")


def state(home: UserHome, bases: tuple[str, ...]) -> list[str]:
    return home.places(*(place for base in bases for place in _STATE.get(base, ())))


def agents_of(bound: Bound) -> set[str]:
    """The built-ins of coding agents that a policy extends."""
    return {rule.rule.rpartition(":")[0] for rule in bound.orchestrator.files} & _STATE.keys()


def programs(home: UserHome) -> Iterator[Found]:
    """Each agent that is installed. One from npm has its native part in a package beside it."""
    named = [word for word in home.machine.command if os.path.basename(word) in _PROGRAMS]
    for path in filter(None, map(home.disk.which, (*_PROGRAMS, *named))):
        above, within, _ = (real := home.disk.resolve(path)).partition("/node_modules/")
        if within:
            yield from (Found(above + "/node_modules"), listing(above))
        elif os.path.isfile(real) and os.stat(real).st_mode & 0o111:
            yield Found(real, "")


def gemini(home: UserHome) -> Iterator[Found]:
    return map(Found, home.places(*_STATE["builtin:gemini-cli"]))


def settings_with_keys(home: UserHome) -> Iterator[Found]:
    files = home.places(*_SETTINGS) + [
        home.path(f".claude/settings{k}.json") for k in ("", ".local")
    ]
    return (Found(file, "") for file in files if _KEY.search(head(file, MAX_SETTINGS)))


def clouds(home: UserHome) -> Iterator[Found]:
    """The credentials with which an agent is set to reach its model."""
    files = home.places("claude/settings.json", "~/.gemini/settings.json")
    given = (f'"{name}":"{value}"' for name, value in home.machine.environment.items())
    text = "".join((*given, *(head(file, MAX_SETTINGS) for file in files)))
    for chosen, places in _CLOUDS.items():
        if re.search(chosen, text):
            yield from map(Found, home.places(*places))


def added_folders(home: UserHome) -> Iterator[Found]:
    """Those that the user has given the agent on its command line."""
    words = [part for word in home.machine.command for part in word.split("=", 1)]
    for at, option in enumerate(words):
        for word in words[at + 1 :] if option in _ADDING else ():
            folders = [home.path(each) for each in word.split(",") if each]
            if word.startswith("-") or not all(map(os.path.isdir, folders)):
                break
            yield from map(Found, folders)
            if option != "--add-dir":  # only that takes several
                break


def claude_temporary(home: UserHome) -> Iterator[Found]:
    return scratch.named(home, f"claude-{home.machine.uid}")


def opencode_temporary(home: UserHome) -> Iterator[Found]:
    return scratch.named(home, "opencode")


def claude_private(home: UserHome) -> Iterator[Found]:
    """Through these it finds other sessions and editors. It would take those outside for dead."""
    uid = home.machine.uid
    sockets = home.places("$XDG_RUNTIME_DIR/cc-socks") or ["/tmp/cc-socks"]
    folder = home.places("claude")[-1]  # where a variable has moved it, if one has
    sessions = folder + "/sessions", folder + "/ide"
    return scratch.own_copies(
        home, [*sockets, f"/tmp/cc-socks-{uid}", f"/tmp/cc-daemon-{uid}", *sessions]
    )


def codex_private(home: UserHome) -> Iterator[Found]:
    """Its shared server would run commands outside the run."""
    names = ("codex-daemon", "codex-bwrap-synthetic-mount-targets")
    folder = home.places("codex")[-1]
    tops = dict.fromkeys(("/tmp", scratch.temporary(home)))
    folders = [f"{top}/{name}-{home.machine.uid}" for top in tops for name in names]
    return scratch.own_copies(home, [*folders, folder + "/app-server-control"])
