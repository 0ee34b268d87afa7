"""What binding needs to know about the run's caller. Imports nothing heavy: `run` builds one."""

import os
import re
import stat
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from agentwatch.core.layout import PACKAGE, Layout

# Only variables that say where files are. None of them holds a secret.
VARIABLES = (
    *("TMPDIR", "LD_LIBRARY_PATH", "LOGNAME", "USER", "TMUX_TMPDIR", "SCREENDIR"),
    *("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR", "XDG_STATE_HOME"),
    *("CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_DIR", "SSL_CERT_FILE"),
    *("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_DIR", "GIT_SSL_CAINFO", "GIT_TEMPLATE_DIR"),
    *("GIT_WORK_TREE", "RIPGREP_CONFIG_PATH", "ASDF_DATA_DIR", "PLAYWRIGHT_BROWSERS_PATH"),
    # Python
    *("CONDA_PREFIX", "CREWAI_STORAGE_DIR", "HF_HOME", "MPLCONFIGDIR", "PIP_CACHE_DIR", "PIP_CERT"),
    *("PIP_CONFIG_FILE", "POETRY_CACHE_DIR", "PRE_COMMIT_HOME", "PYENV_ROOT", "PYENV_VERSION"),
    *("PYTHONHOME", "PYTHONUSERBASE", "UV_CACHE_DIR", "UV_CONFIG_FILE", "UV_PYTHON_INSTALL_DIR"),
    *("UV_TOOL_DIR", "VIRTUAL_ENV"),
    # Node
    *("COREPACK_HOME", "DENO_DIR", "NODE_COMPILE_CACHE", "NODE_EXTRA_CA_CERTS", "NPM_CONFIG_CACHE"),
    *("NPM_CONFIG_USERCONFIG", "npm_config_cache", "npm_config_userconfig", "NVM_DIR", "PNPM_HOME"),
    *("VOLTA_HOME", "YARN_CACHE_FOLDER"),
    # Rust, C, Go and Java
    *("CARGO_HOME", "CARGO_TARGET_DIR", "CCACHE_DIR", "RUSTUP_HOME", "SCCACHE_DIR"),
    *("GOCACHE", "GOENV", "GOMODCACHE", "GOPATH", "GOROOT"),
    *("GRADLE_USER_HOME", "JAVA_HOME", "MAVEN_HOME", "MAVEN_USER_HOME", "SDKMAN_DIR"),
    # Whether a coding agent reaches its model with a cloud's credentials
    *("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "GOOGLE_GENAI_USE_VERTEXAI"),
    # Where credentials are
    *("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    *("AZURE_CONFIG_DIR", "CLAUDE_CONFIG_DIR", "CLOUDSDK_CONFIG", "CODEX_HOME", "DOCKER_CONFIG"),
    *("GEMINI_CLI_HOME", "GH_CONFIG_DIR", "GLAB_CONFIG_DIR", "GNUPGHOME", "HF_TOKEN_PATH"),
    *("GOOGLE_APPLICATION_CREDENTIALS", "KUBECONFIG", "NETRC", "OCI_CLI_CONFIG_FILE"),
    *("OP_CONFIG_DIR", "PASSWORD_STORE_DIR", "PGPASSFILE", "RCLONE_CONFIG", "REGISTRY_AUTH_FILE"),
)
# People put a key itself where its file's name belongs: as JSON, YAML or base64.
_NO_PATH = re.compile(r"\A\s*\{|\n|[^/:]{256}|\A[A-Za-z0-9+][A-Za-z0-9+/=]{255}")


@dataclass(frozen=True)
class Machine:
    cwd: str
    logical_cwd: str = ""  # $PWD, which may lead there through symlinks
    home: str = "/"
    path: str = os.defpath
    uid: int = 0
    gid: int = 0
    command: tuple[str, ...] = ()
    pythonpath: str = ""
    stdio: tuple[str, ...] = ()  # the files and terminals behind stdout and stderr
    stdin: tuple[str, ...] = ()  # apart, as an input file must not become writable
    state_dir: str = ""
    installation: tuple[str, ...] = ()  # agentwatch's package folder and interpreter prefixes
    launcher: tuple[str, ...] = ()  # its console script and interpreter
    environment: Mapping[str, str] = field(default_factory=dict, hash=False)
    # By secret: the origins that variables and a coding agent's settings add to its `send_to`.
    origins: Mapping[str, Sequence[str]] = field(default_factory=dict, hash=False)
    is_attached: bool = False  # the run is not ours to furnish, and its files may be a container's
    cgroup: str = ""  # an attached run's own, where it sees that

    @classmethod
    def here(cls, command: Sequence[str] = (), state_dir: str | None = None) -> "Machine":
        cwd = os.getcwd()
        logical = os.environ.get("PWD", "")
        scripts = [os.path.join(sysconfig.get_path("scripts"), "agentwatch")]
        if os.path.basename(sys.argv[0]) == "agentwatch":
            scripts.append(os.path.abspath(sys.argv[0]))
        return cls(
            cwd=cwd,
            logical_cwd=logical if logical[:1] == "/" and os.path.realpath(logical) == cwd else cwd,
            home=os.path.expanduser("~"),
            path=os.environ.get("PATH", os.defpath),
            uid=os.getuid(),
            gid=os.getgid(),
            command=tuple(command),
            pythonpath=os.environ.get("PYTHONPATH", ""),
            state_dir=Layout(state_dir).root,
            installation=tuple(dict.fromkeys((PACKAGE, sys.prefix, sys.base_prefix))),
            launcher=(*filter(os.path.isfile, dict.fromkeys(scripts)), sys.executable),
            **inherited(os.environ),
        )

    def to_json(self) -> dict[str, Any]:
        return {k: list(v) if type(v) is tuple else v for k, v in asdict(self).items()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Machine":
        given = {f.name: data[f.name] for f in fields(cls) if data.get(f.name) is not None}
        values: dict[str, Any] = {k: tuple(v) if type(v) is list else v for k, v in given.items()}
        return cls(**values)


def inherited(environment: Mapping[str, str]) -> dict[str, Any]:
    """The fields of a `Machine` that come from this process's stdio and an environment."""
    given = {name: environment[name] for name in VARIABLES if environment.get(name)}
    return {
        "stdio": _behind(1, 2) + (_behind(0) if os.isatty(0) else ()),
        "stdin": _behind(0),
        "environment": {name: value for name, value in given.items() if not _NO_PATH.search(value)},
    }


def origin_of(url: str) -> str | None:
    """Without the user, password and path, which may be secret."""
    found = re.match(r"(?i)\s*(https?://)(?:[^/?#]*@)?([^/?#\s]+)", url)
    return found and found[1] + found[2]


def _behind(*descriptors: int) -> tuple[str, ...]:
    found = []
    for descriptor in descriptors:
        try:
            mode = os.fstat(descriptor).st_mode
            path = os.readlink(f"/proc/self/fd/{descriptor}")
        except OSError:
            continue
        if path.startswith("/") and not stat.S_ISDIR(mode):
            found.append(path)
    return tuple(dict.fromkeys(found))
