"""Makes YAML text say more, and leaves its comments, layout and line ends as they are.

Libraries that keep comments write the whole file again in their own layout, and follow an alias
when it is changed. This splices the text at the positions that the one reader's parser gives.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import yaml

from agentwatch.policy.language import yaml_reader, yaml_writer
from agentwatch.policy.mistakes import PolicyError

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_LINE_END = re.compile(r"\r\n|\r|\n")


def lines_of(text: str) -> list[str]:
    """With their ends. `splitlines` also breaks at characters that are text to YAML."""
    return _LINE.findall(text)


def data_of(text: str, name: str) -> Any:
    """Plain data that shares nothing, so that a change to it is a change in one place."""
    return _plain(yaml_reader.parse(text, name))


def patched(text: str, name: str, new: Any) -> str:
    """Text that reads as `new`, which is `data_of(text)` with keys and items added or wrapped."""
    result = _Patcher(text, name).apply(new)
    try:
        if data_of(result, name) == new:
            return result
    except PolicyError:
        pass
    raise PolicyError(
        f"{name}: its layout cannot be changed safely; make the change in a copy from"
        " `agentwatch policy show`"
    )


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    if value is None:
        return None
    typed = yaml_reader.typed(value)
    return typed if yaml_writer.flow(typed) == value else str(value)  # `1.50` is not `1.5`


@dataclass
class _Node:
    event: Any
    start: int
    end: int
    children: list["_Node"] = field(default_factory=list)  # of a mapping: key, value, key, ...

    @property
    def is_flow(self) -> bool:
        return bool(getattr(self.event, "flow_style", False))


class _Patcher:
    def __init__(self, text: str, name: str) -> None:
        self._text, self._old = text, data_of(text, name)
        self._starts = [0, *accumulate(map(len, lines_of(text)))]
        self._newline = found[0] if (found := _LINE_END.search(text)) else "\n"
        self._is_json = _is_json(text)
        self._splices: list[tuple[int, int, str]] = []
        self._changed: dict[str, Any] = {}  # what each anchor stood for, if its value changes

    def apply(self, new: Any) -> str:
        events = (
            event
            for event in yaml_reader.events(self._text)
            if isinstance(event, yaml.NodeEvent | yaml.CollectionEndEvent)
        )
        self._patch(self._read(next(events), events), self._old, new)
        parts, done = [], 0
        for start, end, text in sorted(self._splices, key=lambda splice: splice[0]):
            parts += [self._text[done:start], text]
            done = end
        return "".join(parts) + self._text[done:]

    def _read(self, event: Any, events: Iterator[Any]) -> _Node:
        node = _Node(event, self._offset(event.start_mark), self._offset(event.end_mark))
        if isinstance(event, yaml.CollectionStartEvent):
            while not isinstance(inner := next(events), yaml.CollectionEndEvent):
                node.children.append(self._read(inner, events))
            # The parser ends a block only at the next token, after any comments.
            node.end = self._offset(inner.end_mark) if node.is_flow else node.children[-1].end
        return node

    def _offset(self, mark: Any) -> int:
        return int(self._starts[min(mark.line, len(self._starts) - 1)] + mark.column)

    def _patch(self, node: _Node, old: Any, new: Any) -> None:
        event = node.event
        if isinstance(event, yaml.AliasEvent):
            if old != new or event.anchor in self._changed:
                self._replace(node, new)
            return
        if event.anchor and old != new:
            self._changed[event.anchor] = old
        if isinstance(old, dict) and isinstance(new, dict):
            self._patch_mapping(node, old, new)
        elif isinstance(old, list) and isinstance(new, list):
            for child, before, after in zip(node.children, old, new, strict=False):
                self._patch(child, before, after)
            self._add_items(node, new[len(old) :])
        elif node.children and not node.is_flow and isinstance(old, list):
            self._names_to_keys(node, new)
        elif node.children and not node.is_flow:
            self._mapping_to_item(node, old, new)
        elif old != new:
            self._replace(node, new)

    def _patch_mapping(self, node: _Node, old: dict[str, Any], new: dict[str, Any]) -> None:
        written = set()
        for key, value in zip(node.children[::2], node.children[1::2], strict=True):
            name = getattr(key.event, "value", None)
            written.add(name)
            if name in old:
                self._patch(value, old[name], new[name])
                continue
            for merged in value.children or [value]:  # what `<<` brings in must stay as it was
                if (
                    isinstance(merged.event, yaml.AliasEvent)
                    and merged.event.anchor in self._changed
                ):
                    self._replace(merged, self._changed[merged.event.anchor])
        added = {
            key: value
            for key, value in new.items()
            if key not in written and (key not in old or old[key] != value)
        }
        if node.is_flow:
            self._add_inside(node, [self._flow({key: added[key]})[1:-1] for key in added], step=2)
            return
        indent = " " * self._column(node.children[0].start)
        lines = (line for key in added for line in yaml_writer.lines(key, added[key]))
        self._add_lines(node.end, [indent + line for line in lines])

    def _add_items(self, node: _Node, items: list[Any]) -> None:
        if node.is_flow:
            self._add_inside(node, list(map(self._flow, items)), step=1)
        else:
            indent = " " * self._column(self._dash(node.children[0]))
            self._add_lines(node.end, [f"{indent}- {self._flow(item)}" for item in items])

    def _names_to_keys(self, node: _Node, new: dict[str, Any]) -> None:
        """A list's dashes may stand as far left as its key, and a mapping's keys may not."""
        for child, (name, value) in zip(node.children, new.items(), strict=False):
            self._splices.append(
                (self._dash(child), child.end, f"  {self._flow({name: value})[1:-1]}")
            )

    def _mapping_to_item(self, node: _Node, old: Any, new: list[Any]) -> None:
        """A lone rule that is spread over lines becomes the first of a list."""
        indent = " " * self._column(node.start)
        self._splices.append((node.start, node.start, "- "))
        for start in self._starts:
            if node.start < start < node.end:
                self._splices.append((start, start, "  "))
        self._patch(node, old, new[0])
        self._add_lines(node.end, [f"{indent}- {self._flow(item)}" for item in new[1:]])

    def _replace(self, node: _Node, new: Any) -> None:
        gap = " " if self._text[node.start - 1 : node.start] == ":" else ""
        self._splices.append((node.start, node.end, gap + self._flow(new)))

    def _add_inside(self, node: _Node, items: list[str], step: int) -> None:
        """To a flow collection, on lines of their own if its last entry has one."""
        if not items:
            return
        if not node.children:
            self._splices.append((node.end - 1, node.end - 1, ", ".join(items)))
            return
        first, end = node.children[-step].start, node.children[-1].end
        indent, after = self._text[first - self._column(first) : first], self._text[end : node.end]
        if indent.strip() or not _LINE_END.search(after):
            self._splices.append((end, end, "".join(f", {item}" for item in items)))
            return
        has_comma = after.lstrip().startswith(",")
        self._splices.append((end, end, "" if has_comma else ","))
        lines = [f"{indent}{item}," for item in items]
        self._add_lines(end, lines if has_comma else [*lines[:-1], lines[-1][:-1]])

    def _add_lines(self, after: int, lines: list[str]) -> None:
        """Beneath the line in which something ends at `after`."""
        found = _LINE_END.search(self._text, after - 1)  # a `|` text ends with its line end
        at = found.start() if found else len(self._text.removesuffix("\x1a"))
        if self._text[at - 1 : at + 1] == "\r\n":
            at -= 1
        self._splices.append((at, at, "".join(self._newline + line for line in lines)))

    def _dash(self, item: _Node) -> int:
        return self._text.rindex("-", 0, item.start)

    def _column(self, at: int) -> int:
        return at - 1 - max(self._text.rfind("\n", 0, at), self._text.rfind("\r", 0, at))

    def _flow(self, value: Any) -> str:
        if not self._is_json:
            return yaml_writer.flow(value)
        text = json.dumps(value, ensure_ascii=False)
        return text if text.isprintable() else json.dumps(value)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True
