"""Microseconds for a call whose rule reads `history`, early and late in a session."""

import json
import statistics
from typing import Any

from benchmarks import bench

POLICY = "version: 1\nextends: [builtin:python]\n"
COUNT = 'history.filter(h, h.tool == "lookup").map(h, h.count).sum()'
RULES = {
    "no rule": "tools: {lookup: {}}",
    "CEL": f"tools: {{lookup: {{when: '{COUNT} < 1000000'}}}}",
    "CEL, with labelled results": """tools: {lookup: {taints: [web], when: 'size(history) < 9'}}""",
    "Rego": "rego: {file: gate.rego}\ntools: {lookup: {}}",
}
REGO = """package agentwatch
decision if sum([h.count | some h in input.history; h.tool == "lookup"]) < 1000000
"""
# The two take turns, call by call. Each early call is the eleventh of a session of its own.
AGENT = """
import json, os, sys, time, agentwatch

def call(session):
    with agentwatch.session(f"{os.environ['AGENTWATCH_RUN']} {session}", user="ada"):
        began = time.perf_counter()
        with agentwatch.tool_call("lookup", {"text": "a question of a few words"}) as call:
            took = time.perf_counter() - began
            call.result = os.urandom(20).hex()
    return took * 1e6

calls, samples = map(int, sys.argv[1:])
for session in [*range(samples)] * 10 + ["long"] * calls:
    call(session)
print(json.dumps([(call(session), call("long")) for session in range(samples)]))
"""


def measure(calls: int = 10_000, rounds: int = 200) -> dict[str, Any]:
    """A round is one early call and one late."""
    figures = {}
    with bench.installation() as aw:
        (aw.folder / "gate.rego").write_text(REGO)
        for name, rules in RULES.items():
            command = *bench.agent(aw, AGENT), calls, rounds
            done = aw.run(POLICY + rules, *command, check=True, timeout=None)
            early, late = map(statistics.median, zip(*json.loads(done.stdout), strict=True))
            figures[name] = {
                "us after 10": round(early),
                f"us after {calls:,}": round(late),
                "ratio": round(late / early, 2),
            }
    return figures
