"""What binding takes from the caller's process. Imports nothing heavy, as `run` waits for it."""

import os
import re
import stat
from collections.abc import Mapping
from typing import Any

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


def inherited(environment: Mapping[str, str]) -> dict[str, Any]:
    """The fields of a `Machine` that come from this process's stdio and an environment."""
    given = {name: environment[name] for name in VARIABLES if environment.get(name)}
    return {
        "stdio": _behind(1, 2) + (_behind(0) if os.isatty(0) else ()),
        "stdin": _behind(0),
        "environment": {name: value for name, value in given.items() if not _NO_PATH.search(value)},
    }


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
