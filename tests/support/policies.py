"""A policy from text to tables, on a made-up machine in a temporary folder."""

import os
import textwrap
from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from agentwatch.authoring import explain
from agentwatch.policy.binding.bind import bind
from agentwatch.policy.binding.machine import Machine
from agentwatch.policy.compile.compiler import Compiled, compile_policy
from agentwatch.policy.language import load
from agentwatch.policy.tables import START, Bit

SAMPLE = Path(__file__).with_name("sample.yaml").read_text()


class Bench:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.work = self.root / "work"
        self.home = self.root / "home"
        self.work.mkdir()
        self.home.mkdir()
        self.settings: dict[str, Any] = {}

    def write(self, name: str, text: str = "", mode: int = 0o644) -> Path:
        path = self.work / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        path.chmod(mode)
        return path.resolve()

    def machine(self) -> Machine:
        usual = {"home": str(self.home), "path": "/usr/bin:/bin", "uid": os.getuid()}
        return Machine(cwd=str(self.work), **{**usual, **self.settings})

    def load(self, text: str) -> load.Document:
        self.write("p.yaml", text)
        return load.load("p.yaml", str(self.work))

    def compile(self, text: str) -> Compiled:
        self.compiled = compile_policy(bind(self.load(text), self.machine()))
        return self.compiled

    def explain(self, op: str, target: object, *argv: str, **call: Any) -> explain.Explanation:
        return explain.explain(self.compiled, self.machine(), op, str(target), argv, **call)

    def allows(self, op: str, target: object, *argv: str, **call: Any) -> bool:
        return self.explain(op, target, *argv, **call).verdict == "allow"


def table_bits(automata: Sequence[bytes], subject: bytes) -> int:
    """Reads the tables as the kernel does, stopping early at a final state."""
    bits = 0
    for automaton in automata:
        cells, row = array("I", automaton), START
        for byte in subject:
            if cells[row] & Bit.FINAL.value:
                break
            row = cells[row + cells[byte]]
        bits |= cells[row]
    return bits
