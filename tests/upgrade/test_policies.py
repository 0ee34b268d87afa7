"""What the first release loaded still loads, and allows what it allowed. Its own code says what."""

import itertools
import json
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import releases

pytestmark = pytest.mark.slow

FILES = ["a", "notes/a.txt", "docs/a.md", "docs/deep/b.pem", "out/a", "data/a", "keys/k", "[x]?"]
ACTIONS = [
    *([op, name] for op in ("read", "write") for name in [*FILES, "docs", "out/new"]),
    *(["read", name] for name in ("~/.gitconfig", "/etc/passwd", "/proc/self/status")),
    *(["write", name] for name in ("/dev/null", "/run/agentwatch/tmp/a", "~/.cache/pip/a")),
    *(["exec", *words] for words in (["ls"], ["sh"], ["./run"], ["env", ["-0"]])),
    *(["exec", "git", words] for words in (["status"], ["push"], ["-C", ".", "push"])),
    *(["connect", target] for target in ("pypi.org:443", "127.0.0.1:8765", "unix:./a.sock")),
    ["listen", "127.0.0.1:8080"],
]
ARGUMENTS = ["docs/a.md", "out/a", "https://pypi.org/", 1.1, "1.1", True, 5]

# Much of this draws a warning today. None of it may stop loading, or allow less.
PATHS = [
    *(".", "./", "docs", "./docs/", "docs/*", "*", "**", "*.md", "**/*.pem", "**/keys", "docs/**/"),
    *("**/id_[rd]sa", "[x]?", "!a", "a, docs", "docs ", r"docs\a.md", "./$X", "/docs", "Docs"),
    *("~", "${tmp}", "/tmp", "a\u202e"),
]
PROGRAMS = [
    *("ls", "/usr/bin", "./*", "git push", "missing", {"program": "sh", "children": "any"}),
    *({"program": "git", "args": [words]} for words in ([], ["push", "**"], ["git", "**"])),
]
TARGETS = ["any", "public", "loopback", "private", "0.0.0.0", "0.0.0.0/0", "*.org", "unix:."]
CHECKS = [None, {}, {"max": None}, {"max": 5}, {"pattern": None}, {"within": "./docs"}]
ODD = [
    "tools: {t: {args: {v: {allowed_values: [1.10, True, 05]}}, allow: {read: .}}}",
    "extends:\nmode:\nredact:\neverywhere:\n  allow: {read: ., write: }\n  forbid:\ntools:",
    "tools: {'t*': {roles: ['*', 'A*', 'a\\*', 'A, B'], when: , sha256: , allow: {read: .}}}",
    "tools: {t: {isolate: thread, drop_env: $A, allow: {read: ['**/docs/', './*/']}}, T: ~}",
    "orchestrator: {allow: {read: ['\\ud83d\\ude42', .]}}  # \\ud83d\\ude42",
    "{policies: [{role: A, can_read_secrets: false, allowed_tools: [t]}]}",
    json.dumps(
        {"orchestrator": {"allow": {"read": [".", *(f"**/folder{n}/" for n in range(200))]}}}
    ),
]


def generated(seed):
    draw = random.Random(seed)

    def rules(most):
        paths = [*PATHS, {"path": draw.choice(PATHS), "except": draw.sample(PATHS, 1)}]
        kinds = {"read": paths, "write": paths, "exec": PROGRAMS, "connect": TARGETS}
        return {verb: draw.sample(among, draw.randint(0, most)) for verb, among in kinds.items()}

    tool = {"allow": rules(3), "forbid": rules(1), "args": {"v": draw.choice(CHECKS)}}
    return json.dumps(
        {"orchestrator": {"allow": rules(3), "forbid": rules(1)}, "tools": {"t": tool}}
    )


def released(folder):
    """The policies among its files, and in its manual."""
    for path in sorted(folder.rglob("*.yaml")):
        builtin = path.parent.name == "builtin"
        yield f"extends: builtin:{path.stem}\ntools: {{t: }}" if builtin else path.read_text()
    for page in sorted(folder.glob("docs/*.md")):
        yield from re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)


def test_every_policy_loads_and_allows_what_it_allowed(bench):
    first = releases.unpack_source(releases.FIRST, bench.root / "first")
    for name in FILES:
        bench.write(name)
    bench.write("run", mode=0o755)
    own = [releases.POLICY, *ODD]
    texts = [*own, *released(first), *map(generated, range(40))]
    policies = {str(bench.write(f"../policies/{n}", text)): text for n, text in enumerate(texts)}
    machine = {key: getattr(bench.machine(), key) for key in ("cwd", "home", "path", "uid")}
    asked = {"policies": list(policies), "actions": ACTIONS, "arguments": ARGUMENTS}
    done = subprocess.run(
        [sys.executable, "-c", Path(__file__).with_name("first_verdicts.py").read_text()],
        cwd=first,
        input=json.dumps({"machine": machine, **asked}),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    allowed = json.loads(done.stdout)
    assert set(itertools.islice(policies, len(own))) <= set(allowed)
    assert len(allowed) > 60 and sum(map(len, allowed.values())) > 2000
    for name, cases in allowed.items():
        bench.compile(policies[name])
        lost = [
            (call, op, target)
            for call, (op, target, *argv) in cases
            if not bench.allows(op, target, *(argv[0] if argv else ()), **call)
        ]
        assert lost == [], policies[name]
