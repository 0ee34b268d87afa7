"""The screen that `watch` and `replay` share: status line, rows, and the keys that browse them."""

import os
from collections.abc import Callable
from typing import ClassVar

from rich.terminal_theme import TerminalTheme
from rich.text import Text
from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Input, Static

from agentwatch.core.errors import AgentwatchError
from agentwatch.records import quoting
from agentwatch.records.operator import LONGEST_WHY
from agentwatch.records.run import Run
from agentwatch.store.database import QueryError
from agentwatch.store.query.reader import Reader
from agentwatch.ui import lines, words
from agentwatch.ui.screen import detail, filters
from agentwatch.ui.screen.board import Board
from agentwatch.ui.screen.board_rows import Row, View
from agentwatch.ui.screen.dialogs import Page
from agentwatch.ui.screen.row_list import Listing, in_turn

# Black, red, green, yellow, blue, magenta, cyan and white. Textual's own red is a pink.
_COLOURS = ("121212", "ff5f5f", "87d787", "ffd75f", "5fafff", "d787ff", "5fd7d7", "dadada")
_RGB = [(r, g, b) for r, g, b in map(bytes.fromhex, _COLOURS)]
PALETTE = TerminalTheme(_RGB[0], _RGB[7], _RGB)

_NO_MATCH = "Nothing matches. Esc shows everything, and ? lists the filter's terms."
_LONGEST_CHOICE = 24  # of a filter or search, in the bottom line

_HELP = [
    ("↑ ↓ PgUp PgDn", "move; Home and End go to the ends, and End follows again"),
    ("enter", "detail of the run, call or event"),
    ("o", "open or fold all of a call's actions"),
    ("l", "show or fold library loading"),
    ("b", "only calls that breached, were blocked or wait"),
    ("f", "filter by text, or by terms such as tool:shell and -op:read"),
    ("", "with " + " ".join(f"{key}:" for key in filters.KEYS)),
    ("/  n  N", "search; next and previous match"),
    ("esc", "clear the search and the filters"),
    ("q", "quit"),
]


class BoardApp(App[None]):
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "Listing, VerticalScroll"
    BINDINGS: ClassVar[list[BindingType]] = in_turn(
        Binding("q,ctrl+c", "quit"),
        Binding("question_mark,h", "help"),
        Binding("enter", "detail"),
        Binding("o", "open"),
        Binding("l", "switch('loading')"),
        Binding("b", "switch('incidents_only')"),
        Binding("f", "ask('filter')"),
        Binding("slash", "ask('search')"),
        Binding("n", "find(1)"),
        Binding("N", "find(-1)"),
        Binding("escape", "clear"),
    )
    KEYS = ""
    OWN_KEYS: ClassVar[list[tuple[str, str]]] = []

    def __init__(self) -> None:
        # Without colour, use the terminal's own: Textual's greys would make a breach the faintest.
        super().__init__(ansi_color="NO_COLOR" in os.environ)
        self.ansi_theme_dark = PALETTE
        self.board = Board()
        self.choices = View()
        self.listing = Listing()
        self._status = Static(classes="status")
        self._keys = Static(classes="keys")
        self._input = Input(compact=True, select_on_focus=False, max_length=LONGEST_WHY)
        self._asking: Callable[[str], None] | None = None
        self._message = ""

    def compose(self) -> ComposeResult:
        yield from (self._status, self.listing, self._keys, self._input)

    def status(self) -> Text:
        raise NotImplementedError

    def reader(self) -> Reader | None:
        raise NotImplementedError

    def redraw(self) -> None:
        self.listing.search = self.choices.search
        narrowed = self.choices.filter or self.choices.incidents_only
        self.listing.placeholder = _NO_MATCH if narrowed else self.when_empty()
        self.listing.show(self.rows())
        self.redraw_bars()

    def rows(self) -> list[Row]:
        return self.choices.rows(self.board)

    def when_empty(self) -> str:
        return "Nothing yet. Start an agent with `agentwatch run -- COMMAND`."

    def find_run(self, run_id: str | None) -> Run | None:
        return self.board.runs.get(run_id or "")

    def redraw_bars(self) -> None:
        self._status.update(self.status(), layout=False)
        choices = self.choices
        active = [
            choices.filter and f"filter: {quoting.clipped(choices.filter, _LONGEST_CHOICE)}",
            choices.search and f"search: {quoting.clipped(choices.search, _LONGEST_CHOICE)}",
            "incidents only" if choices.incidents_only else "",
        ]
        note = self._message or "  ".join(filter(None, active))
        keys = Text.assemble((f" {note} " if note else "", "reverse"), " " + self.KEYS)
        self._keys.update(keys, layout=False)

    def say(self, message: str) -> None:
        """Show a message in the bottom line until the next key."""
        self._message = quoting.clipped(message)
        self.redraw_bars()

    async def on_event(self, event: events.Event) -> None:
        if self._message and isinstance(event, events.Key) and not event.is_forwarded:
            self.say("")
        await super().on_event(event)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """Keys with priority would otherwise act while text is typed, or a page is open."""
        return not isinstance(self.screen, Page) and (not self._asking or action == "clear")

    def on_descendant_blur(self, event: events.DescendantBlur) -> None:
        if event.widget is self._input and self.focused is self.listing:  # a click or Tab
            self._stop_asking()

    def action_help(self) -> None:
        self.push_screen(Page("Keys", detail.table([*self.OWN_KEYS, *_HELP])))

    def action_detail(self) -> None:
        row, reader = self.listing.selected, self.reader()
        if row is None or reader is None:
            return
        entry = row.entry
        run = self.find_run(entry.run)
        if row.incident:
            try:
                self.push_screen(Page(row.incident.id, detail.incident(reader, row.incident.id)))
            except (AgentwatchError, QueryError) as error:
                self.say(str(error))
        elif entry.asked:
            self.push_screen(Page("An action that waits", detail.action(entry.asked)))
        elif row.action:
            event = row.action.event
            heading = lines.action_line(event, row.action.count, None).plain.strip()
            self.push_screen(Page(heading, detail.fields(event)))
        elif entry.call and row.key[1] != "run":
            body = detail.call(reader, entry.call, entry.activity, run)
            self.push_screen(Page(words.caller(entry.call), body))
        elif run:
            self.push_screen(Page(f"run {words.run_title(run)}", detail.fields(run)))

    def action_open(self) -> None:
        if row := self.listing.selected:
            self.choices.opened ^= {row.entry.key}
            self.redraw()

    def action_switch(self, choice: str) -> None:
        setattr(self.choices, choice, not getattr(self.choices, choice))
        self.redraw()

    def action_ask(self, what: str) -> None:
        def choose(text: str) -> None:
            setattr(self.choices, what, text)
            self.redraw()
            if what == "search" and text:
                self.action_find(1)

        example = "text, or terms such as tool:shell" if what == "filter" else "type"
        self.prompt(f"{what}: {example}, then Enter", choose)

    def prompt(self, hint: str, then: Callable[[str], None]) -> None:
        """Takes a line of text in the bottom line. After Esc, `then` is not called."""
        self._asking = then
        self._input.value, self._input.placeholder = "", hint
        self._input.display = True
        self.screen.set_focus(self._input)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if then := self._asking:
            self._stop_asking()
            then(event.value)

    def action_clear(self) -> None:
        if self._asking:
            self._stop_asking()
            return
        self.choices.filter = self.choices.search = ""
        self.choices.incidents_only = False
        self.redraw()

    def action_find(self, direction: int) -> None:
        rows, wanted = self.listing.rows, self.choices.search
        if not wanted:
            return
        for distance in range(1, len(rows) + 1):
            place = (self.listing.cursor + direction * distance) % len(rows)
            if rows[place].matches(wanted):
                self.listing.select(place)
                self.listing.following = False
                return
        self.say(f"no match for {wanted}")

    def _stop_asking(self) -> None:
        self._asking = None
        self._input.display = False
        self.screen.set_focus(self.listing)
        self.redraw_bars()
