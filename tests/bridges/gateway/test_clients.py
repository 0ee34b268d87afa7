"""The real `openai` client and an unmodified CrewAI crew, through the gateway."""

import json
import os
import shutil
import socket
import subprocess
import threading
from itertools import product
from pathlib import Path

import pytest

from tests.support import upstream as up
from tests.support.gateway import KEY, gateway
from tests.support.installation import PATIENCE
from tests.support.llm import ENVIRONMENT, interpreter, loopback_only

pytestmark = pytest.mark.kernel

PROGRAMS = Path(__file__).parent / "programs"

POLICY = """
    policies:
      - role: Support
        allowed_tools:
          - name: lookup_order
            parameters: {order_id: {pattern: "^[0-9]{6}$"}}
          - name: export
            parameters: {days: {max: 90, otherwise: constrain}}
      - role: Sr. Billing
        allowed_tools: [{name: refund}]
"""
ORDER = {"order_id": "123456"}
CALLS = {
    "mixed": [("a", "refund", ORDER), ("b", "lookup_order", ORDER), ("c", "export", {"days": 400})],
    "blocked": [("d", "lookup_order", {"order_id": "1 OR 1=1"})],
    "text": [],
}
MODES = list(product(("chat", "responses"), (False, True)))


def by_model(never):
    def script(request):
        model, chat = request.json["model"], "chat" in request.path
        if model == "limited":
            return up.Reply([b'{"error": {"code": "rate_limit_exceeded"}}'], status=429)
        calls = CALLS.get(model, CALLS["mixed"])
        body = (up.chat if chat else up.response)(*calls, text="Let me see.")
        reply = up.whole(body)
        if request.json.get("stream"):
            events = (
                up.chat_events(*calls, text="Let me see.") if chat else up.response_events(body)
            )
            reply = up.streamed(events)
        raw = b"".join(reply.chunks)
        half = raw[: len(raw) * 2 // 3]
        broken = {"silent": [never], "stalled": [half, never], "dropped": [half]}
        broken["ended"] = [half[: half.rfind(b"\n\n") + 2] if b"\n\n" in half else half]
        reply.chunks = broken.get(model) or [raw[at : at + 7] for at in range(0, len(raw), 7)]
        reply.dropped = model == "dropped"
        return reply

    return script


def test_the_openai_client(aw):
    never = threading.Event()
    with loopback_only(), up.Upstream() as upstream, socket.socket() as closed:
        upstream.script = by_model(never)
        closed.bind(("127.0.0.1", 0))
        with (
            gateway(aw, POLICY, upstream.url) as url,
            gateway(aw, POLICY, upstream.url, "--timeout=0.5") as impatient,
            gateway(aw, POLICY, f"http://127.0.0.1:{closed.getsockname()[1]}") as dead,
        ):
            cases = {model: (url, model) for model in (*CALLS, "limited", "dropped", "ended")}
            cases |= {model: (impatient, model) for model in ("silent", "stalled")}
            cases |= {"dead": (dead, "text"), "direct": (upstream.url, "mixed")}
            plan = [(at, api, model, s) for at, model in cases.values() for api, s in MODES]
            done = subprocess.run(
                [interpreter(), PROGRAMS / "openai_client.py", KEY],
                input=json.dumps(plan),
                env={**os.environ, **ENVIRONMENT},
                text=True,
                capture_output=True,
                timeout=PATIENCE,
            )
        never.set()
    assert done.returncode == 0, done.stderr
    results = dict(zip(product(cases, MODES), json.loads(done.stdout), strict=True))

    for mode in MODES:
        got = {case: results[case, mode] for case in cases}
        assert got["direct"]["calls"] == [[id, args] for id, _, args in CALLS["mixed"]]
        assert got["mixed"]["calls"] == [["b", ORDER], ["c", {"days": 90}]]
        assert "blocked a call of 'refund'" in got["mixed"]["text"]
        assert got["blocked"]["calls"] == [] and got["blocked"].get("finish", "stop") == "stop"
        assert "does not match the pattern" in got["blocked"]["text"]
        assert got["text"]["text"] == "Let me see."

        streamed = mode[1]  # once a stream has begun, an error has no status
        assert {c: (r["status"], r["code"]) for c, r in got.items() if "error" in r} == {
            "limited": (429, "rate_limit_exceeded"),
            "dead": (502, "upstream_down"),
            "silent": (504, "upstream_timeout"),
            "stalled": (None if streamed else 504, "upstream_timeout"),
            "dropped": (None if streamed else 502, "upstream_dropped"),
            "ended": (None, "upstream_dropped") if streamed else (502, "bad_reply"),
        }


def crew_script(request):
    """Support looks the order up and then oversteps. Billing makes the refund."""
    messages = request.json["messages"]
    step = sum(message["role"] == "assistant" for message in messages)
    if messages[0]["content"].startswith("You are Support"):
        calls = [("crew_1", "lookup_order", ORDER), ("crew_2", "refund", {"order_id": "666666"})]
    else:
        calls = [("crew_3", "refund", ORDER)]
    if "tools" not in request.json:
        texts = [f"Thought: Go.\nAction: {c[1]}\nAction Input: {json.dumps(c[2])}" for c in calls]
        return up.whole(up.chat(text=[*texts, "Final Answer: All done."][step]))
    return up.whole(up.chat(calls[step]) if step < len(calls) else up.chat(text="All done."))


def test_an_unmodified_crew(own, work):
    shutil.copy(PROGRAMS / "support_crew.py", work / "crew.py")
    (work / "home").mkdir()
    env, ran = {**ENVIRONMENT, "HOME": str(work / "home")}, work / "ran.txt"
    gated = ["lookup_order 123456", "refund 123456", "finished: All done."]
    with loopback_only(), up.Upstream() as upstream, gateway(own, POLICY, upstream.url) as url:
        upstream.script = crew_script
        command = [interpreter(), "crew.py", upstream.url, url, f"{url}#text"]
        subprocess.run(command, cwd=work, env=own.env | env, check=True, timeout=PATIENCE)
        assert ran.read_text().splitlines() == [gated[0], "refund 666666", *gated[1:], *gated * 2]
        expected = [("crew_1", "Support", "allow"), ("crew_2", "Support", "block")]
        expected += [("crew_3", "Sr. Billing", "allow")]
        calls = own.calls(run=None)
        assert [(c["id"], c["role"], c["decision"]) for c in calls[:3]] == expected
        assert [(c["role"], c["decision"]) for c in calls[3:]] == [each[1:] for each in expected]

        ran.unlink()
        own.run(POLICY, interpreter(), "crew.py", url, env=env, check=True)
    assert ran.read_text().splitlines() == gated
    calls = own.calls()
    assert [(c["id"], c["role"], c["decision"]) for c in calls] == expected
    assert [(bool(c["intent"]), c["signals"]) for c in calls] == [
        (True, []),
        (False, []),
        (True, []),
    ]
    assert [e["call"] for e in own.events(op="write", path=ran)] == ["crew_1", "crew_3", None]
