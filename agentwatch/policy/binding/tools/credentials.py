"""Credentials that are not in their usual places, or that share a file with mere settings."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator

from agentwatch.core.paths import ancestors, beneath
from agentwatch.policy.binding.disk import entries, head
from agentwatch.policy.binding.found import Found
from agentwatch.policy.binding.tools.home import MAX_SETTINGS, UserHome

MAX_ENTRIES = 2000  # that one search for symlinks looks at, the shallowest first

_MOVED = (
    *("$AWS_SHARED_CREDENTIALS_FILE", "$AWS_CONFIG_FILE", "$AZURE_CONFIG_DIR", "$CLOUDSDK_CONFIG"),
    *("$OCI_CLI_CONFIG_FILE", "$KUBECONFIG", "$GNUPGHOME", "$GH_CONFIG_DIR", "$GLAB_CONFIG_DIR"),
    *("$OP_CONFIG_DIR", "$DOCKER_CONFIG/config.json", "$REGISTRY_AUTH_FILE", "$PGPASSFILE"),
    *("$XDG_RUNTIME_DIR/containers/auth.json", "$PASSWORD_STORE_DIR", "$RCLONE_CONFIG"),
)
NETRC = ("~/.netrc", "$NETRC")
NPMRC = ("~/.npmrc", "$NPM_CONFIG_USERCONFIG", "$npm_config_userconfig")
HUGGING_FACE = ("cache/huggingface/token", "$HF_HOME/token", "$HF_TOKEN_PATH")
# With these an agent reaches its own model.
_LOGINS = (
    *("~/.claude/.credentials.json", "$CLAUDE_CONFIG_DIR/.credentials.json"),
    *("~/.claude.json", "$CLAUDE_CONFIG_DIR/.claude.json", "~/.copilot/config.json"),
    *("~/.codex/.credentials.json", "$CODEX_HOME/.credentials.json", "data/opencode/mcp-auth.json"),
    *("~/.gemini/mcp-oauth-tokens.json", "config/goose/secrets.yaml", "data/amp/secrets.json"),
    *("~/.codex/auth.json", "$CODEX_HOME/auth.json", "data/opencode/auth.json"),
    *("~/.gemini/oauth_creds.json", "$GEMINI_CLI_HOME/.gemini/oauth_creds.json"),
    *("~/.qwen/oauth_creds.json", "config/github-copilot", "config/cursor/auth.json"),
    *("$GOOGLE_APPLICATION_CREDENTIALS", "$AWS_WEB_IDENTITY_TOKEN_FILE"),
)
# Dotfile managers link the files in these one by one.
_FOLDERS = (
    *("~/.ssh", "~/.gnupg", "~/.aws", "~/.azure", "~/.oci", "~/.kube"),
    *("config/gcloud", "config/gh", "config/op", "config/glab-cli"),
)
_NO_SECRET = re.compile(
    r"(\.pub|\.conf|/known_hosts|/authorized_keys|/\.ssh/config|/gh/config\.yml)$"
)
_ENV_FILE = re.compile(r"\.env(\..+)?")
_TEMPLATE = re.compile(r"example|sample|template|\.(dist|defaults?|schema|tmpl|tpl)$")
_NOT_SEARCHED = (".git", "node_modules", "site-packages", "__pycache__")
_SYSTEM = ("/dev", "/proc", "/sys", "/usr")
# A value that is only `${NAME}` comes from the environment.
_NPM_SECRET = re.compile(
    r"""(_auth\w*|_?password|\bkey|\botp|token)\s*(\[\])?\s*=(?!\s*["']?(\$\{\w+\??\})?["']?\s*$)|://[^/@\s]+@""",
    re.IGNORECASE,
)


def elsewhere(home: UserHome) -> Iterator[Found]:
    """Those that a variable has moved, and those that a symlink in a credential folder leads to."""
    moved = list(_fit(home, home.places(*_MOVED)))
    links = _links(map(home.disk.resolve, home.places(*_FOLDERS) + moved))
    secret = (link for link in links if not _NO_SECRET.search(link))
    return map(Found, [*moved, *_fit(home, filter(os.path.exists, map(home.disk.resolve, secret)))])


def read_unasked(home: UserHome) -> Iterator[Found]:
    """Ordinary programs look for these, which is no breach where there is nothing to find."""
    files = home.places(
        *NETRC, *HUGGING_FACE, "cache/huggingface/stored_tokens", "$HF_HOME/stored_tokens"
    )
    files += filter(_holds_npm_secret, home.places(*NPMRC))
    return map(Found, _fit(home, filter(os.path.exists, files)))


def logins(home: UserHome) -> Iterator[Found]:
    return map(Found, _fit(home, home.places(*_LOGINS)))


def behind_env_links(home: UserHome) -> Iterator[Found]:
    """The files that a `.env` in or above the working folder is a symlink to."""
    cwd = home.disk.cwd
    above = [
        link for folder in ancestors(cwd) if os.path.islink(link := os.path.join(folder, ".env"))
    ]
    for link in (*_links([cwd]), *above):
        real = home.disk.resolve(link)
        names = os.path.basename(link), os.path.basename(real)
        if _ENV_FILE.fullmatch(names[0]) and not any(map(_TEMPLATE.search, names)):
            yield from (Found(path, "") for path in _fit(home, [real]) if os.path.isfile(path))


def npm_settings(file: str) -> str:
    """An `.npmrc` without its secrets."""
    lines = re.sub(r"://[^/@\s]+@", "://", head(file, MAX_SETTINGS)).splitlines()
    return "".join(line + "\n" for line in lines if not _NPM_SECRET.search(line))


def _holds_npm_secret(file: str) -> bool:
    text = head(file, MAX_SETTINGS)
    if os.path.isfile(file) and os.path.getsize(file) != len(os.fsencode(text)):
        return True  # what could not be read may hold one
    return "\0" in text or any(map(_NPM_SECRET.search, text.splitlines()))


def _fit(home: UserHome, paths: Iterable[str]) -> Iterator[str]:
    """`KUBECONFIG=/dev/null` and `GNUPGHOME=$PWD` name no credential."""
    for path in paths:
        real = home.disk.resolve(path)
        system = any(beneath(real, folder) for folder in _SYSTEM) and not beneath(real, "/dev/shm")
        special = os.path.exists(real) and not os.path.isfile(real) and not os.path.isdir(real)
        if not (system or special or home.is_wide(path) or beneath(home.disk.cwd, real)):
            yield path


def _links(folders: Iterable[str]) -> Iterator[str]:
    pending, left = deque(folders), MAX_ENTRIES
    while pending and left > 0:
        listed = entries(pending.popleft(), left)
        left -= len(listed)
        for entry in listed:
            if entry.is_symlink():
                yield entry.path
            elif entry.is_dir() and entry.name not in _NOT_SEARCHED:
                pending.append(entry.path)
