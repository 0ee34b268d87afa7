"""The lines at the foot of `watch` that no scrolling, filter or pause takes away."""

from typing import NamedTuple

from rich.text import Text
from textual.widget import Widget

_LINES = 3


class ListTab(NamedTuple):
    name: str
    number: str
    style: str  # of the number
    is_shown: bool


class Pins(Widget):
    """A bar that names the lists, and beneath it the first things that need a person."""

    def __init__(self) -> None:
        super().__init__()
        self._bar = Text()
        self._pinned: list[tuple[Text, str]] = []

    def show(self, bar: Text, waiting: list[Text], incidents: list[Text]) -> None:
        """Each kind that has any gets a line. The first of a kind names the keys that act on it."""
        waiting = waiting[: _LINES - bool(incidents)]
        kinds = (waiting, "a/r"), (incidents[: _LINES - len(waiting)], "A/C/M")
        pinned = [
            (line, "" if place else keys) for some, keys in kinds for place, line in enumerate(some)
        ]
        if (bar, pinned) != (self._bar, self._pinned):
            self._bar, self._pinned = bar, pinned
            self.styles.height = 1 + len(pinned)
            self.refresh()

    def render(self) -> Text:
        width = self.size.width
        bar = self._bar.copy().append("─" * width, "dim")
        bar.truncate(width)
        shown = [bar]
        for text, keys in self._pinned:
            hint = keys and f"  {keys} "
            line = Text.assemble(" ", text)
            line.truncate(max(width - len(hint), 1), overflow="ellipsis", pad=True)
            shown.append(line.append(hint, "bold"))
        return Text("\n").join(shown)


def tab_bar(tabs: list[ListTab]) -> Text:
    """The one that is shown has brackets, which need no colour."""
    bar = Text()
    for key, tab in enumerate(tabs, 1):
        ends = "[]" if tab.is_shown else "  "
        label = Text.assemble(ends[0], (str(key), "bold"), f" {tab.name}")
        label.append(tab.number and f" ({tab.number})", tab.style).append(ends[1])
        label.stylize("bold" if tab.is_shown else "")
        bar.append("─", "dim").append_text(label)
    return bar
