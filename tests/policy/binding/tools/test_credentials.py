"""Which files count as credentials."""

import pytest

from agentwatch.policy.binding import machine
from agentwatch.policy.binding.tools import credentials
from tests.support.policies import Bench

DEFAULT = "extends: builtin:default"


def readable(bench: Bench, *paths: str, tool: str | None = "t") -> list[str]:
    return [path for path in paths if bench.allows("read", path, tool=tool)]


def test_variants_of_env_and_what_only_looks_like_one(bench: Bench) -> None:
    secret = [".env", ".env~", ".env.local", "a/.env.production", ".env.development.local"]
    plain = [".env.example", ".env.local.sample", ".env.dist", ".env.d.ts", ".envrc", "a.env.py"]
    plain += ["venv/.env/pyvenv.cfg"]
    bench.compile(DEFAULT)
    assert readable(bench, *secret, *plain) == plain
    assert readable(bench, *secret, tool=None) == secret


def test_an_agent_may_read_its_login_and_a_tool_may_not(bench: Bench) -> None:
    logins = ["~/.claude/.credentials.json", "~/.claude.json", "~/.local/share/opencode/auth.json"]
    bench.compile(DEFAULT)
    assert readable(bench, *logins, "~/.claude/settings.json") == ["~/.claude/settings.json"]
    assert readable(bench, *logins, tool=None) == logins


def test_symlinks_of_a_dotfile_manager(bench: Bench) -> None:
    (bench.home / ".ssh").mkdir()
    for name in ("id", "id.pub", "config"):
        (bench.home / ".ssh" / name).symlink_to(bench.write(f"{bench.home}/dotfiles/{name}"))
    bench.compile(DEFAULT)
    public = ["~/dotfiles/id.pub", "~/dotfiles/config"]
    assert readable(bench, "~/dotfiles/id", *public) == public


@pytest.mark.parametrize("value", ["/dev/null", ".", "~", "/tmp", "/"])
def test_a_variable_that_names_no_credential_forbids_nothing(bench: Bench, value: str) -> None:
    bench.settings["environment"] = {"KUBECONFIG": value, "GNUPGHOME": value}
    bench.compile(DEFAULT)
    assert readable(bench, "/dev/null", "a", "~/a") == ["/dev/null", "a", "~/a"]


def test_a_key_in_place_of_its_path_is_not_kept() -> None:
    given = {"GOOGLE_APPLICATION_CREDENTIALS": '{"private_key": "a"}', "KUBECONFIG": "/a/config"}
    assert machine.inherited(given)["environment"] == {"KUBECONFIG": "/a/config"}


@pytest.mark.parametrize(
    ("line", "is_secret"),
    [
        ("//npm.example/:_authToken=abc", True),
        ("_auth = abc", True),
        ("//npm.example/:_password=abc", True),
        ("@a:registry=https://ada:abc@npm.example/", True),
        ("//npm.example/:_authToken=${NPM_TOKEN}", False),
        ("save-exact=true", False),
    ],
)
def test_an_npmrc_is_one_only_with_a_secret(bench: Bench, line: str, is_secret: bool) -> None:
    file = bench.write(f"{bench.home}/.npmrc", f"registry=https://npm.example/\n{line}\n")
    bench.compile(DEFAULT)
    assert bench.allows("read", file) != is_secret
    settings = credentials.npm_settings(str(file))
    assert "abc" not in settings and settings.startswith("registry=https://npm.example/\n")
