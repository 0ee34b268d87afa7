"""Pages that cover the list: detail, help, and a question before anything is changed."""

from typing import ClassVar

from rich.console import RenderableType
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Input, Static

from agentwatch.core.paths import ancestors
from agentwatch.records import quoting
from agentwatch.records.operator import LONGEST_WHY
from agentwatch.records.waiting import WaitingAction

# Only `y` says yes, so that a stray Enter approves nothing.
_YES_OR_NO: list[BindingType] = [Binding("y", "dismiss(True)"), Binding("n", "dismiss(False)")]


class Page(ModalScreen[bool]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q,enter", "dismiss(False)")]

    def __init__(self, heading: str, body: RenderableType, keys: str = "esc back") -> None:
        super().__init__()
        self._heading, self._body, self._keys = heading, body, keys

    def compose(self) -> ComposeResult:
        with VerticalScroll(classes="page"):
            yield Static(Text(self._heading, "bold"), classes="heading")
            yield from self.above_body()
            yield Static(self._body)
        yield Static(Text(f" {self._keys}   ↑↓ scroll"), classes="keys")

    def above_body(self) -> ComposeResult:
        return ()


class ExplainedPage(Page):
    """With `e` a reason can be typed, for the record."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("e", "explain", priority=True)]

    def __init__(self, heading: str, body: RenderableType, keys: str) -> None:
        super().__init__(heading, body, keys)
        self.why: str | None = None
        self._reason = Static(classes="heading")
        self._input = Input(
            placeholder="why: type, then Enter", compact=True, max_length=LONGEST_WHY
        )

    def compose(self) -> ComposeResult:
        yield from super().compose()
        yield self._input

    def above_body(self) -> ComposeResult:
        self._reason.display = False
        yield self._reason

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "explain" or self.focused is not self._input

    def action_explain(self) -> None:
        self._input.display = True
        self.set_focus(self._input)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        event.stop()
        self.why = event.value.strip() or None
        self._input.display, self._reason.display = False, bool(self.why)
        self._reason.update(Text(f"Why: {quoting.clipped(self.why)}", "yellow"))
        self.set_focus(self.query_one(VerticalScroll))


class ExplainedQuestion(ExplainedPage):
    BINDINGS: ClassVar[list[BindingType]] = _YES_OR_NO

    def __init__(self, heading: str, body: RenderableType) -> None:
        super().__init__(heading, body, "y yes   n no   e give a reason")


class Question(Page):
    BINDINGS: ClassVar[list[BindingType]] = _YES_OR_NO

    def __init__(self, heading: str, body: RenderableType) -> None:
        super().__init__(heading, body, "y yes   n no")


class ActionQuestion(ExplainedPage):
    """Asks for how long an action is allowed, and whether a folder above it is allowed with it."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "allow('once')"),
        Binding("c", "allow('call')"),
        Binding("w", "allow('run')"),
        Binding("plus", "widen(1)"),
        Binding("minus", "widen(-1)"),
        Binding("n", "dismiss(False)"),
    ]

    def __init__(self, action: WaitingAction, body: RenderableType) -> None:
        for_call = "" if action.call is None else "c for the call  "
        keys = f"y once  {for_call}w whole run  +/- folder  e reason  n no"
        super().__init__("Allow this action?", body, keys)
        self._in_call = action.call is not None
        self._folders = [None, *ancestors(action.new_path or action.path)]
        self._width = 0
        self._extent = Static(classes="heading")
        self.lasting = "once"

    @property
    def under(self) -> str | None:
        return self._folders[self._width]

    def above_body(self) -> ComposeResult:
        self._extent.display = False
        yield self._extent
        yield from super().above_body()

    def action_widen(self, by: int) -> None:
        self._width = max(0, min(self._width + by, len(self._folders) - 1))
        self._extent.display = bool(self.under)
        text = f"With all of {quoting.path(self.under or '')}, for a call or the run"
        self._extent.update(Text(text, "bold yellow"))

    def action_allow(self, lasting: str) -> None:
        if (lasting == "once" and self.under) or (lasting == "call" and not self._in_call):
            return
        self.lasting = lasting
        self.dismiss(True)
