"""Targets that read as something wider than the one host that they are taken for."""

import re
from collections.abc import Iterator

from agentwatch.policy.language import models
from agentwatch.policy.matching import targets
from agentwatch.policy.mistakes import quote
from agentwatch.policy.pitfalls import rules

_NO_WORDS = {
    *("all", "anywhere", "everything", "external", "internal", "internet", "lan", "local"),
    *("network", "none", "private", "tcp", "udp", "http", "https"),
}


def find(policy: models.PolicyFile) -> Iterator[str]:
    own = [each for each in rules.written(policy) if each.is_target]
    forbidden = {
        (verb, targets.split_port(text)[0]) for side, verb, text, _ in own if side == "forbid"
    }
    for side, verb, text, rule in own:
        place, port = targets.split_port(text.lower())
        problem = None
        if text.startswith("unix:"):
            continue
        if place in _NO_WORDS:
            problem = "is taken for a host name; the words are any, public, loopback and self"
        elif place.endswith((".sock", ".socket")):
            problem = "is taken for a host name; a socket file is written `unix:PATH`"
        elif port is None and re.fullmatch(r"::1?:[0-9]+", place):
            address, _, number = place.rpartition(":")
            problem = f"is taken for one address; write `[{address}]:{number}`"
        elif side == "forbid" and place == "0.0.0.0" and (verb, "::") not in forbidden:
            other = ", or add `[::]`" if verb == "listen" else ""
            problem = f"is one address, not all of them; write `any`{other}"
        elif side == "forbid" and place == "0.0.0.0/0" and (verb, "::/0") not in forbidden:
            problem = "leaves out IPv6; write `any`"
        if problem:
            yield f"{rule.where}: {quote(text)} {problem}"
