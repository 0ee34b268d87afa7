"""A verdict that also holds for the next requests of its kind, which then need not wait for one.

It lasts a second at most, and only while the kernel reports the same writer with the same grants.
"""

import time

from agentwatch.core.wire import Message
from agentwatch.policy.matching import urls

LIFE = 1.0  # seconds


class Precedent:
    def __init__(self, question: Message, path: str, allowed: Message) -> None:
        self.allowed, self.turn = allowed, allowed["turn"]
        self._until = time.monotonic() + LIFE
        self._question = question | {"url": None}
        self._origin = allowed["ticket"]["url"].split("/", 3)[:3]
        self._path = path

    def holds_for(self, question: Message, target: str) -> bool:
        """The path counts only by which of the rules' patterns it matches."""
        if time.monotonic() > self._until or question | {"url": None} != self._question:
            return False
        if question["url"].split("/", 3)[:3] != self._origin or "#" in target:
            return False
        path = target.partition("?")[0]
        return path == self._path or (
            urls.without_dots(path) == path
            and all(
                urls.path_matches(pattern, path, loosely) == matched
                for pattern, loosely, matched in self.allowed["patterns"]
            )
        )
