"""Where an undo begins. Both functions take root, and raise AgentwatchError while the run lives."""

from agentwatch.undo.choice import WHOLE_RUN, Choice
from agentwatch.undo.history import RunHistory
from agentwatch.undo.restore.findings import UndoPreview, UndoResult


def preview(history: RunHistory, choice: Choice = WHOLE_RUN) -> UndoPreview:
    """What `take_back` would do, with `force` if there are conflicts. It changes nothing."""
    raise NotImplementedError


def take_back(history: RunHistory, choice: Choice = WHOLE_RUN, force: bool = False) -> UndoResult:
    """Looks at the disk afresh. Make a new `RunHistory` afterwards."""
    raise NotImplementedError
