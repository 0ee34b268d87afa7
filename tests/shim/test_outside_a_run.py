import asyncio
import subprocess
import sys

import pytest

import agentwatch


def test_tools_are_blocked(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delenv("AGENTWATCH_OPTIONAL", raising=False)
    ran = []
    with pytest.raises(agentwatch.Blocked, match="agentwatch run"), agentwatch.tool_call("t"):
        ran.append("block")
    with pytest.raises(agentwatch.Blocked, match="AGENTWATCH_OPTIONAL=1"):
        agentwatch.tool(lambda: ran.append("function"))()
    assert ran == []


def test_optional_tools_just_run(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("AGENTWATCH_OPTIONAL", "1")

    @agentwatch.tool(name="echo")
    async def echo(first: int, /, *rest: int, last: int = 4, **more: int) -> object:
        async with agentwatch.tool_call("inner", {"first": first}) as call:
            return call.args["first"], rest, last, more

    assert asyncio.run(echo(1, 2, 3, extra=5)) == (1, (2, 3), 4, {"extra": 5})


def test_misuse_is_named() -> None:
    def pair(first, second):
        pass

    with pytest.raises(TypeError, match=r"pair\(\) missing .* 'second'"):
        agentwatch.tool(pair)(1)
    with pytest.raises(TypeError, match="name='shell'"):
        agentwatch.tool("shell")
    with pytest.raises(TypeError, match="args of shell must be a mapping"):
        agentwatch.tool_call("shell", "ls")


def test_the_package_imports_nothing_else() -> None:
    code = "import sys; old = {*sys.modules}; import agentwatch; print(*{*sys.modules} - old)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "agentwatch\n"
