"""Drives a screen with Textual's pilot, and reads what it draws."""

import asyncio
from collections.abc import Awaitable, Callable

from textual.app import App
from textual.pilot import Pilot

from agentwatch.core.layout import Layout
from agentwatch.ui.feeds.follower import Live
from agentwatch.ui.screen.control import Control
from agentwatch.ui.screen.watch_app import WatchApp


class Operator:
    def __init__(self, pilot: Pilot[None]) -> None:
        self.pilot = pilot

    @property
    def lines(self) -> list[str]:
        return [strip.text.rstrip() for strip in self.pilot.app.screen._compositor.render_strips()]

    @property
    def text(self) -> str:
        return "\n".join(self.lines)

    @property
    def rows(self) -> str:
        """What stands above the bar of lists."""
        return self.text.rpartition("\n─")[0]

    @property
    def pins(self) -> list[str]:
        """The lines between that bar and the keys."""
        return self.text.rpartition("\n─")[2].splitlines()[1:-1]

    @property
    def cursor(self) -> str:
        return next(line for line in self.lines if line.startswith(">"))

    async def press(self, *keys: str) -> None:
        await self.pilot.press(*keys)
        await self.pilot.pause()

    async def sees(self, text: str) -> None:
        for _ in range(1200):
            if text in self.text:
                return
            await asyncio.sleep(0.05)
        raise AssertionError(f"{text!r} never showed:\n{self.text}")


def watch(layout: Layout, run: str | None = None) -> WatchApp:
    return WatchApp(Live(layout, run), Control(layout, "olive"))


def drive(app: App[None], script: Callable[[Operator], Awaitable[None]]) -> None:
    async def session() -> None:
        async with app.run_test(size=(80, 24)) as pilot:
            await pilot.pause()
            await script(Operator(pilot))

    asyncio.run(session())
