"""Compilers and runtimes that are installed outside /usr, and the settings that they read."""

import contextlib
import os
import stat
from collections.abc import Iterator

from agentwatch.core.paths import ancestors, beneath
from agentwatch.policy.binding.disk import entries
from agentwatch.policy.binding.found import Found, listing
from agentwatch.policy.binding.pythons import Installation
from agentwatch.policy.binding.tools.home import UserHome
from agentwatch.policy.matching import patterns

_MANAGED = (
    *("~/.pyenv", "$PYENV_ROOT", "data/uv/python", "data/uv/tools", "$UV_PYTHON_INSTALL_DIR"),
    *("$UV_TOOL_DIR", "data/pipx/venvs", "~/.local/pipx/venvs", "data/virtualenvs"),
    *("$VIRTUAL_ENV", "$CONDA_PREFIX"),
    *("~/.nvm", "$NVM_DIR", "~/.volta", "$VOLTA_HOME", "data/fnm", "data/pnpm", "$PNPM_HOME"),
    *("~/.bun", "~/.deno"),
    *("~/.rustup", "$RUSTUP_HOME", "cargo/bin", "cargo/env", "$GOROOT", "go/bin", "~/sdk"),
    *("$JAVA_HOME", "$MAVEN_HOME", "~/.sdkman", "$SDKMAN_DIR", "~/.jdks"),
    *("~/.asdf", "$ASDF_DATA_DIR", "data/mise", "/nix/store", "/home/linuxbrew/.linuxbrew"),
)
_RUNTIMES = (
    *("node", "npm", "go", "cargo", "rustc", "java", "mvn", "gradle"),
    *("git", "cc", "cmake", "ruby"),
)
_SETTINGS = (
    *("$PIP_CONFIG_FILE", "$UV_CONFIG_FILE", "$NPM_CONFIG_USERCONFIG", "$npm_config_userconfig"),
    *("$NODE_EXTRA_CA_CERTS", "$PIP_CERT", "$GOENV", "$MPLCONFIGDIR", "$RIPGREP_CONFIG_PATH"),
)
# Tools look for these in each folder above the one that they work in.
_ABOVE = (
    *("pyproject.toml", "uv.toml", "setup.cfg", "tox.ini", "pytest.ini", "ruff.toml"),
    *(".python-version", "package.json", "tsconfig.json", ".nvmrc", ".browserslistrc"),
    *("Cargo.toml", "rust-toolchain.toml", "rustfmt.toml", ".cargo/config.toml"),
    *("go.mod", "go.work", ".editorconfig", ".tool-versions", ".gitignore", ".ignore", ".rgignore"),
)
_SECRET_IN_ETC = ("shadow*", "gshadow*", "ssh/ssh_host_*_key", "ssl/private/**")


def installed(home: UserHome) -> Iterator[Found]:
    folders = [folder for folder in home.places(*_MANAGED) if os.path.isdir(folder)]
    for name in _RUNTIMES:
        if program := _outside_the_work(home, name):
            folders.append(os.path.dirname(os.path.dirname(home.disk.resolve(program))))
    for name in ("python3", "python"):
        if program := _outside_the_work(home, name):
            folders += Installation(program, home.machine, home.disk).trees
    for folder in home.disk.search:
        yield listing(folder)
        if os.path.isfile(folder + "/../pyvenv.cfg"):
            folders.append(os.path.dirname(folder))
        folders += _node_packages(home, folder)
    # These hold the user's data or credentials beside any programs.
    shared = set(map(home.disk.resolve, home.places("~/.local", "cargo", "data", "config")))
    for folder in dict.fromkeys(folders):
        real = home.disk.resolve(folder)
        if not (
            home.is_wide(real)
            or real in shared
            or beneath(real, "/usr")
            or beneath(home.disk.cwd, real)
        ):
            yield Found(folder)


def settings(home: UserHome) -> Iterator[Found]:
    """Those that a variable names, and those above the working folder."""
    yield from (Found(path) for path in home.places(*_SETTINGS) if not home.is_wide(path))
    for folder in ancestors(home.disk.cwd):
        yield listing(folder)
        files = (os.path.join(folder, name) for name in _ABOVE)
        yield from (
            Found(file, "") for file in files if os.path.isfile(file) and not os.path.islink(file)
        )


def of_machine(home: UserHome) -> Iterator[Found]:
    """What every account may read in /etc. Its modes keep out any user but root."""
    closed = [patterns.join("/etc", name) for name in _SECRET_IN_ETC]
    pending = ["/etc"] if home.machine.uid == 0 else []
    for folder in pending:
        for entry in entries(folder):
            with contextlib.suppress(OSError):
                if entry.is_symlink():
                    continue
                if not entry.stat().st_mode & stat.S_IROTH:
                    closed.append(patterns.join(entry.path, "**"))
                elif entry.is_dir():
                    pending.append(entry.path)
    yield Found("/etc", excepts=tuple(closed))


def _node_packages(home: UserHome, folder: str) -> Iterator[str]:
    """npm links a package's programs into a folder on PATH."""
    real = home.disk.resolve(folder)
    if not beneath(real, home.disk.cwd) and not beneath(real, "/usr"):
        for link in filter(os.DirEntry.is_symlink, entries(folder)):
            above, found, _ = home.disk.resolve(link.path).partition("/node_modules/")
            if found:
                yield above + "/node_modules"


def _outside_the_work(home: UserHome, name: str) -> str | None:
    """An agent could make a program in its working folder a symlink to anywhere."""
    program = home.disk.which(name)
    return (
        None
        if program is None or beneath(home.disk.resolve(os.path.dirname(program)), home.disk.cwd)
        else program
    )
