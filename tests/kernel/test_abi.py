"""abi.py against ebpf/abi.h, as a C compiler lays that out."""

import ctypes
import os
import re
import struct
import subprocess
from pathlib import Path

from agentwatch.kernel import abi, questions, traffic
from agentwatch.kernel.egress import diversion, progress
from agentwatch.policy import tables

EBPF = Path(__file__).parents[2] / "ebpf"


def test_both_sides_agree_on_every_layout_and_constant():
    facts = {
        "sizeof(struct event)": abi.EVENT_HEAD.size + abi.ACTION.size,
        "__builtin_offsetof(struct event, program)": abi.EVENT_HEAD.size,
        "sizeof(struct policy)": abi.POLICY.size,
        "sizeof(struct profile)": abi.PROFILE.size,
        "sizeof(struct target)": abi.TARGET.size,
        "sizeof(struct literal)": abi.LITERAL.size,
        "sizeof(struct question)": questions.QUESTION.size,
        "sizeof(struct pending)": ctypes.sizeof(questions.PendingEntry),
        "sizeof(struct flow_key)": struct.calcsize(traffic.KEY),
        "sizeof(struct flow)": struct.calcsize(traffic.VALUE),
        "sizeof(struct diverted)": struct.calcsize(diversion.DIVERTED),
        **{
            name: getattr(progress, name)
            for name in dir(progress)
            if name.endswith(("_BITS", "_SLOTS"))
        },
        "MAX_TURNS": diversion.MAX_TURNS,
        "SEVERAL_WRITERS": diversion.SEVERAL_WRITERS,
        "FORBID(EXEC_BIT)": tables.Bit.FORBID_EXEC,
        "FOLDER_WRITE_BIT": tables.Bit.FOLDER_WRITE,
        "FILE_FORBID_READ_BIT": tables.Bit.FILE_FORBID_READ,
        "FILE_FORBID_WRITE_BIT": tables.Bit.FILE_FORBID_WRITE,
        "CHILDREN_BIT": tables.Bit.CHILDREN,
        "MAY_FORBID_BIT": tables.Bit.MAY_FORBID,
        "FINAL_BIT": tables.Bit.FINAL,
    }
    for name in (
        "TASK",
        "FILE_KEY",
        "KNOWN_FILE",
        "FILE_LABELS",
        "HOST_KEY",
        "ASKER",
        "CONNECTION",
    ):
        facts[f"sizeof(struct {name.lower()})"] = struct.calcsize(getattr(abi, name))
    structs = {"settings": abi.EngineSettings, "run": abi.RunEntry, "call": abi.CallEntry}
    structs |= {"proxy": diversion.ProxyEntry, "attachment": abi.AttachmentEntry}
    for tag, kind in structs.items():
        name = f"struct {tag}"
        facts[f"sizeof({name})"] = ctypes.sizeof(kind)
        for field, _ in kind._fields_:
            facts[f"__builtin_offsetof({name}, {field})"] = getattr(kind, field).offset
    inner = {"call": "actor.call", "path_size": "event.path_size"}
    for field in filter(None, dict(questions.PendingEntry._fields_)):
        offset = getattr(questions.PendingEntry, field).offset
        facts[f"__builtin_offsetof(struct pending, {inner.get(field, field)})"] = offset
    facts |= {f"OP_{op.upper()}": number for number, op in enumerate(abi.OPS)}
    facts |= {response.upper(): number for number, response in enumerate(abi.RESPONSES)}
    facts |= {kind.name: kind.value for kind in tables.TargetKind}
    header = (EBPF / "abi.h").read_text() + (EBPF / "question.h").read_text()
    for module in (abi, tables, questions):
        for name, value in vars(module).items():
            if type(value) is int and re.search(rf"(define|[{{,\t]) ?{name}\b", header):
                facts[name] = value
    assert {"E_KILL_RUN", "MAX_CALLS", "MAX_LITERALS", "LITERAL_TREE", "Q_ASKED"} <= facts.keys()
    source = "".join(f'#include "{name}.h"\n' for name in ("abi", "question", "flow", "diversion"))
    source += "".join(
        f'_Static_assert({name} == {int(value)}u, "{name}");\n' for name, value in facts.items()
    )
    command = ["cc", "-fsyntax-only", "-w", f"-I{EBPF}", "-xc", "-"]
    done = subprocess.run(command, input=source, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr


def test_device_numbers_are_packed_as_in_the_kernel():
    assert abi.device_number(os.makedev(259, 0x12345)) == 259 << 20 | 0x12345
