"""python -m benchmarks [NAME[=ROUNDS]...], as root on an idle machine. See docs/performance.md."""

import importlib
import json
import os
import re
import sys
import time

NAMES = (
    "opens",
    "warden",
    "undo",
    "workloads",
    "calls",
    "gate",
    "flood",
    "alerts",
    "startup",
    "memory",
    "policy",
    "store",
    "queries",
    "reports",
    "gateway",
    "egress",
    "coding_agents",
)

chosen = dict(word.partition("=")[::2] for word in sys.argv[1:] or NAMES)
if unknown := set(chosen) - set(NAMES):
    sys.exit(f"there is no benchmark {', '.join(unknown)}; choose from {', '.join(NAMES)}")
if not all(rounds.isdecimal() and int(rounds) for rounds in chosen.values() if rounds):
    sys.exit("a number of rounds must be 1 or more, as in opens=20")
if os.geteuid() != 0:
    sys.exit("the benchmarks need root: sudo .venv/bin/python -m benchmarks")
for name, rounds in chosen.items():
    measure, began = importlib.import_module(f"benchmarks.{name}").measure, time.monotonic()
    found = measure(rounds=int(rounds)) if rounds else measure()
    figures = json.dumps({name: found, "took, s": round(time.monotonic() - began)}, indent=1)
    print(re.sub(r"\{[^{}]*\}", lambda inner: " ".join(inner[0].split()), figures), flush=True)
