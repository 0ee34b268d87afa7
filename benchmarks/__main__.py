"""python -m benchmarks [NAME...], as root on an idle machine. See docs/performance.md."""

import importlib
import json
import os
import re
import sys

NAMES = (
    "opens",
    "warden",
    "undo",
    "workloads",
    "calls",
    "flood",
    "alerts",
    "startup",
    "memory",
    "policy",
    "store",
    "queries",
    "gateway",
    "egress",
    "coding_agents",
)

chosen = sys.argv[1:] or NAMES
if unknown := set(chosen) - set(NAMES):
    sys.exit(f"there is no benchmark {', '.join(unknown)}; choose from {', '.join(NAMES)}")
if os.geteuid() != 0:
    sys.exit("the benchmarks need root: sudo .venv/bin/python -m benchmarks")
for name in chosen:
    figures = json.dumps({name: importlib.import_module(f"benchmarks.{name}").measure()}, indent=1)
    print(re.sub(r"\{[^{}]*\}", lambda inner: " ".join(inner[0].split()), figures), flush=True)
