"""The same screen over history."""

from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType

from agentwatch.records import outcomes, quoting, times
from agentwatch.store.query.reader import Reader
from agentwatch.ui import lines
from agentwatch.ui.feeds.excerpt import Excerpt
from agentwatch.ui.screen.app import BoardApp
from agentwatch.ui.screen.player import SPEEDS, Player
from agentwatch.ui.screen.row_list import in_turn

MAX_EVENTS = 50_000  # held for seeking; breaches beyond them are still played
_TICK = 0.05


class ReplayApp(BoardApp):
    TITLE = "agentwatch replay"
    BINDINGS: ClassVar[list[BindingType]] = in_turn(
        Binding("p,space", "pause"),
        Binding("right,full_stop", "step(1)"),
        Binding("left,comma", "step(-1)"),
        Binding("plus,equals_sign", "speed(1)"),
        Binding("minus", "speed(-1)"),
        Binding("x", "incident"),
        Binding("e", "seek(10)"),
        *(Binding(str(tenth), f"seek({tenth})") for tenth in range(10)),
    )
    KEYS = "? help  space play  ←→ step  0-9 seek  e end  x breach  +- speed  q quit"
    OWN_KEYS: ClassVar[list[tuple[str, str]]] = [
        ("space  p", "play or pause"),
        ("← →", "one step back or on"),
        ("0-9  e", "seek to that tenth; to the end"),
        ("x", "seek to the next breach, block or alert"),
        ("+ -", "faster, slower"),
    ]

    def __init__(self, excerpt: Excerpt, *, paused: bool = False) -> None:
        super().__init__()
        self._excerpt = excerpt
        self.player = Player(excerpt.steps(MAX_EVENTS))
        self.paused = paused
        self._speed = SPEEDS.index(1)
        self._waited = 0.0

    def reader(self) -> Reader:
        return self._excerpt.reader

    def on_mount(self) -> None:
        self._go(1)
        cut = "too long to hold: its end has breaches only. Pipe it for all"
        self.say(cut if self._excerpt.cut else self._excerpt.title)
        self.set_interval(_TICK, self._play)

    def _play(self) -> None:
        if self.paused:
            return
        player, before = self.player, self.player.position
        self._waited += _TICK * SPEEDS[self._speed]
        while player.position < len(player) and self._waited >= (pause := player.pause()):
            self._waited -= pause
            player.seek(player.position + 1)
        self.paused = player.position == len(player)
        if player.position != before or self.paused:
            self.redraw()

    def _go(self, position: int) -> None:
        self.player.seek(position)
        self.board, self._waited = self.player.board, 0
        self.listing.following = True
        self.redraw()

    def status(self) -> Text:
        player, run, breaches = self.player, self._excerpt.run, self.board.breaches
        state = "END" if player.position == len(player) else "PAUSED" if self.paused else "replay"
        parts = [
            Text(state, "bold cyan" if state == "replay" else "bold reverse"),
            Text(f"{SPEEDS[self._speed]:g}x"),
            Text(f"{player.position}/{len(player)}{'+' if self._excerpt.cut else ''}"),
            Text(f"{times.date(player.time)} {times.clock(player.time)}" if player.time else ""),
        ]
        if state == "END" and self._excerpt.goes_on:
            parts.append(Text("more with --after", "cyan"))
        elif run:
            lost = outcomes.loss(run)
            parts += [
                Text(quoting.clipped(run.engine)),
                Text(lost or "0 lost", lines.BREACH if lost else ""),
            ]
        parts.append(Text(outcomes.counted(breaches, "breach"), lines.BREACH if breaches else ""))
        return Text.assemble(" ", Text("  ").join(parts))

    def action_pause(self) -> None:
        self.paused = not self.paused
        ended = self.player.position == len(self.player)
        self._go(1 if ended and not self.paused else self.player.position)

    def action_step(self, by: int) -> None:
        self.paused = True
        self._go(self.player.position + by)

    def action_seek(self, tenth: int) -> None:
        self._go(len(self.player) * tenth // 10)

    def action_speed(self, by: int) -> None:
        self._speed = min(max(self._speed + by, 0), len(SPEEDS) - 1)
        self.redraw_bars()

    def action_incident(self) -> None:
        position = self.player.next_incident()
        if position is None:
            self.say("no breach, block or alert here")
            return
        self.paused = True
        self._go(position)
