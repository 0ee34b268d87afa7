"""The scrolling list of rows, with a cursor that follows the end until it is moved."""

from dataclasses import replace
from typing import ClassVar

from rich.style import Style
from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from agentwatch.ui.screen.board_rows import Row

_CURSOR = Style(bgcolor="grey23")


def in_turn(*bindings: Binding) -> list[BindingType]:
    """With priority, a key has had its effect before the next one is routed.

    Otherwise text that is typed fast would be taken for commands, and a command could overtake the
    key that moves the cursor to its row.
    """
    return [replace(binding, priority=True) for binding in bindings]


class Listing(ScrollView, can_focus=True, inherit_bindings=False):
    """Draws only the rows in sight."""

    BINDINGS: ClassVar[list[BindingType]] = in_turn(
        Binding("up,k", "move(-1)"),
        Binding("down,j", "move(1)"),
        Binding("pageup", "page(-1)"),
        Binding("pagedown", "page(1)"),
        Binding("home,g", "edge(0)"),
        Binding("end,G", "edge(1)"),
    )

    def __init__(self, *, follows: bool = True) -> None:
        """One that never `follows` has its most urgent row first, and starts there."""
        super().__init__()
        self._follows = follows
        self.rows: list[Row] = []
        self.cursor = 0
        self.following = follows
        self.search = ""
        self.placeholder = ""

    @property
    def selected(self) -> Row | None:
        return self.rows[self.cursor] if self.rows else None

    def show(self, rows: list[Row]) -> None:
        """Replace the rows. The cursor stays on its row, and that row on its line."""
        before, old = self.selected, self.cursor
        self.rows = rows
        self.virtual_size = Size(0, len(rows))
        if self.following or before is None:
            self.select(len(rows) - 1 if self._follows else 0)
            return
        places = {row.key: place for place, row in enumerate(rows)}
        place = places.get(before.key, places.get((before.entry.key, "head"), old))
        self.cursor = max(min(place, len(rows) - 1), 0)
        self.cursor -= bool(rows) and self._is_more(self.cursor)
        if self.cursor != old:
            self.scroll_to(y=self.scroll_y + self.cursor - old, animate=False, immediate=True)
        self.refresh()

    def select(self, place: int) -> None:
        self.cursor = max(min(place, len(self.rows) - 1), 0)
        self.cursor -= bool(self.rows) and self._is_more(self.cursor)
        self.following = self._follows and self.cursor >= len(self.rows) - 1
        self._reveal()
        self.call_after_refresh(self._reveal)  # the scroll range grows only with the next layout
        self.refresh()

    def _reveal(self) -> None:
        height = 1 + (self.cursor + 1 < len(self.rows) and self._is_more(self.cursor + 1))
        self.scroll_to_region(Region(0, self.cursor, 1, height), animate=False, immediate=True)

    def action_move(self, by: int) -> None:
        place = self.cursor + by
        self.select(place + by if 0 <= place < len(self.rows) and self._is_more(place) else place)

    def _is_more(self, place: int) -> bool:
        """Whether that row only continues the one before it."""
        return self.rows[place].key[1] == "more"

    def action_page(self, by: int) -> None:
        self.select(self.cursor + by * max(self.size.height - 1, 1))

    def action_edge(self, end: int) -> None:
        self.select(end * len(self.rows))

    def on_click(self, event: events.Click) -> None:
        self.select(self.scroll_offset.y + event.y)

    def on_mouse_scroll_up(self) -> None:
        self.following = False

    def on_resize(self) -> None:
        self.call_after_refresh(self._reveal)

    def render_line(self, y: int) -> Strip:
        place, width = self.scroll_offset.y + y, self.scrollable_content_region.width
        if place < len(self.rows):
            chosen = place == self.cursor
            line = Text.assemble(">" if chosen else " ", self.rows[place].render(width - 1))
            chosen |= place == self.cursor + 1 and self._is_more(place)
            if self.search:
                line.highlight_words([self.search], "reverse yellow", case_sensitive=False)
        else:
            chosen = False
            line = Text(" " + self.placeholder if place == 1 and not self.rows else "", "dim")
        line.truncate(width, overflow="ellipsis", pad=True)
        strip = Strip(line.render(self.app.console))
        return strip.apply_style(self.rich_style + _CURSOR if chosen else self.rich_style)
