"""What a run leaves in a temporary folder under a name that the next run will use again.

`${tmp}` covers only what a run has made itself, so the next one needs a rule for the real path.
"""

from collections.abc import Iterator
from dataclasses import replace

from agentwatch.authoring.history import History
from agentwatch.authoring.learn import shapes
from agentwatch.records.event import Event


def by_real_paths(history: History, outline: History | None = None) -> History:
    """The run as if someone else had made those files."""
    left = _left(outline or history)

    def events() -> Iterator[Event]:
        for event in history.events():
            if event.temporary and _top(event.path, event.temporary) in left:
                event = replace(event, temporary=None)
            if event.new_temporary and _top(event.new_path, event.new_temporary) in left:
                event = replace(event, new_temporary=None)
            yield event

    return replace(history, events=events) if left else history


def _left(history: History) -> set[str]:
    left: set[str] = set()
    for event in history.events():
        if (event.temporary or event.new_temporary) and event.took_effect and not event.errno:
            old, new = _top(event.path, event.temporary), _top(event.new_path, event.new_temporary)
            if old and event.op in ("delete", "rename") and old == event.path:
                left.discard(old)
            elif old and event.op in ("write", "mkdir", "link", "listen") and old == event.path:
                left.add(old)
            if new and new == event.new_path:
                left.add(new)
    return {path for path in left if not shapes.is_random(path.rpartition("/")[2])}


def _top(path: str | None, folder: str | None) -> str | None:
    """The entry of the temporary folder that a path is, or lies in."""
    if path is None or folder is None or path == folder:
        return None
    return f"{folder}/{path[len(folder) + 1 :].partition('/')[0]}"
