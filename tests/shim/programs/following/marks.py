"""Writing marks/a/a1.WAY claims that the call labelled a1, of the tool `a`, is at work."""

from pathlib import Path

import agentwatch

NONE = "none"


def mark(label, way):
    Path(f"marks/{label.rstrip('0123456789')}/{label}.{way}").write_text("")


def call(label, body):
    """Runs `body(label)` as a call."""
    return agentwatch.tool(name=label.rstrip("0123456789"))(lambda label: body(label))(label)


def each(body, labels=("a1", "b1", "a2", NONE)):
    for label in labels:
        body(label) if label == NONE else call(label, body)
