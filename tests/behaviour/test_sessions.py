"""A web server that runs an agent's tools for many people at once."""

import csv
import io
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest

from tests.support.installation import PATIENCE, Installation, until

pytestmark = pytest.mark.kernel

USERS = 50
KEY = "sk-live-0123456789abcdefghijklmnop"
POLICY = """
version: 1
extends: [builtin:python]
redact: ['\\w+@example\\.com']
store_results: {max_size: 100}
everywhere:
  allow: {listen: ["127.0.0.1"]}
tools:
  read: {allow: {read: [./docs], exec: [cat]}}
  records: {taints: [personal], store_results: false}
  post: {refuses: [personal]}
  mail:
    when: '!history.exists(h, h.tool == "records" && h.decision == "allow")'
  refund:
    when: 'history.filter(h, h.tool == "refund" && h.decision == "allow").map(h, h.count).sum() < 5'
    approval: {when: 'args.amount > 100 && user != "boss"'}
  detach: {background: true, allow: {exec: [/], read: [/], write: [.]}}
"""
SERVER = """
import asyncio, json, subprocess, sys
from concurrent.futures import ThreadPoolExecutor
from aiohttp import web
import agentwatch

arrived, everyone = [], None

@agentwatch.tool
async def read(path, together):
    arrived.append(path)
    if len(arrived) >= together:
        everyone.set()
    await everyone.wait()
    return await asyncio.to_thread(lambda: open(path).read())

@agentwatch.tool
def records(text): return text
@agentwatch.tool
def post(text): return "posted"
@agentwatch.tool
def mail(): return "sent"
@agentwatch.tool
def refund(amount): return "refunded"
@agentwatch.tool
def detach(script): subprocess.Popen(["sh", "-c", script])

async def handle(request):
    asked, tool = await request.json(), globals()[request.match_info["tool"]]
    with agentwatch.session(asked.pop("session"), user=asked.pop("user")):
        try:
            if tool is read:
                return web.Response(text=await read(**asked))
            work = lambda: tool(**asked)
            return web.Response(text=await asyncio.get_running_loop().run_in_executor(pool, work))
        except agentwatch.Blocked as error:
            return web.Response(status=403, text=str(error))
        except OSError as error:
            return web.Response(status=500, text=str(error))

async def main():
    global everyone
    everyone, app = asyncio.Event(), web.Application()
    app.router.add_post("/{tool}", handle)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    print(runner.addresses[0][1], flush=True)
    await asyncio.to_thread(sys.stdin.read)

pool = ThreadPoolExecutor(16)
asyncio.run(main())
"""


class Site:
    def __init__(self, aw):
        self.aw, self.policy = aw, aw.policy(POLICY)
        self.client = httpx.Client(trust_env=False, timeout=PATIENCE)
        self.start()

    def start(self):
        self.server = self.aw.spawn_python(self.policy, SERVER)
        self.url = f"http://127.0.0.1:{int(self.server.stdout.readline())}"

    def ask(self, tool, session, user="ada", **args):
        return self.client.post(
            f"{self.url}/{tool}", json={"session": session, "user": user, **args}
        )

    def at_once(self, requests):
        with ThreadPoolExecutor(len(requests)) as pool:
            return list(pool.map(lambda request: self.ask(**request), requests))

    def refunds(self, session, count):
        replies = self.at_once([{"tool": "refund", "session": session, "amount": 1}] * count)
        return sum(reply.is_success for reply in replies)

    def restart_daemon(self):
        self.aw.kill()
        self.aw.start()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    aw = Installation(tmp_path_factory.mktemp("site"))
    aw.work = tmp_path_factory.mktemp("work")
    (aw.work / "docs").mkdir()
    (aw.work / "payroll.txt").write_text("not for tools")
    for number in range(USERS):
        (aw.work / f"docs/{number}.txt").write_text(f"page {number}")
    try:
        site = Site(aw.start())
        with site.client:
            site.replies = site.at_once(
                [
                    {"tool": "read", "session": f"s{n}", "user": f"u{n}", "together": USERS}
                    | {"path": "payroll.txt" if n == 7 else f"docs/{n}.txt"}
                    for n in range(USERS)
                ]
            )
            aw.ask("flush")
            yield site
    finally:
        aw.close()
    assert "Traceback" not in aw.log()


def test_fifty_overlapping_sessions_keep_their_users_and_one_breach_fails_one_request(site):
    for number, reply in enumerate(site.replies):
        if number == 7:
            assert reply.status_code == 500 and "not for tools" not in reply.text
        else:
            assert (reply.status_code, reply.text) == (200, f"page {number}")
    calls = site.aw.calls(tool="read")[:USERS]
    assert max(call["started"] for call in calls) < min(call["ended"] for call in calls)
    whose = {f"docs/{n}.txt": (f"s{n}", f"u{n}") for n in range(USERS) if n != 7}
    whose["payroll.txt"] = "s7", "u7"
    assert {call["args"]["path"]: (call["session"], call["user"]) for call in calls} == whose
    read = {
        event["path"]: (event.get("session"), event.get("user"))
        for event in site.aw.events(op="read")
    }
    assert {path: read[str(site.aw.work / path)] for path in whose} == whose
    assert [(each["user"], each["tool"]) for each in site.aw.incidents()] == [("u7", "read")]


def test_listings_screens_and_exports_narrow_to_a_session_or_a_user(site, command):
    def lines(*words):
        done = command("--state-dir", site.aw.state, *words)
        assert done.exit_code == 0, done.output
        return done.stdout.splitlines()

    for kind in ("calls", "events", "incidents"):
        for flags in (["--session", "s7"], ["--user", "u7"]):
            found = [json.loads(line) for line in lines(kind, *flags, "--json")]
            assert {(each["session"], each["user"]) for each in found} == {("s7", "u7")}
    assert lines("calls", "--session", "s7", "--user", "u8") == lines("runs", "--user", "x") == []
    assert len(lines("runs", "--session", "s7", "--json")) == 1
    assert "1 call" in lines("tools", "--user", "u7")[0]
    for screen in ("calls", "replay", "report"):
        text = site.aw.cli(screen, "--session", "s8", check=True).stdout
        assert "for u8 in session s8" in text and "u7" not in text
    assert text.count("page 8") == 1
    incident = site.aw.incidents(user="u7")[0]["id"]
    assert site.aw.cli("replay", incident, check=True).stdout.count(" in session ") == 1

    def exported(*flags):
        return site.aw.cli("export", "--session", "s7", *flags, check=True).stdout

    for kind in ("calls", "events"):
        rows = csv.DictReader(io.StringIO(exported("--format", "csv", "--only", kind)))
        assert {(row["session"], row["user"]) for row in rows} == {("s7", "u7")}
    actors = [json.loads(line)["actor"] for line in exported("--format", "ocsf").splitlines()[1:]]
    assert {(each["session"]["uid"], each["user"]["name"]) for each in actors} == {("s7", "u7")}
    with closing(sqlite3.connect(f"file:{site.aw.layout.store}?mode=ro", uri=True)) as db:
        for view in ("calls", "events", "incidents"):
            sql = f"SELECT DISTINCT user FROM {view} WHERE session = 's7'"
            assert db.execute(sql).fetchall() == [("u7",)]


def test_history_and_labels_are_each_sessions_own(site):
    record = "Ada Lovelace, born 1815, lives at 12 St James's Square"
    assert site.ask("mail", "reader").text == "sent"
    assert site.ask("records", "reader", text=record).is_success
    assert "is false" in site.ask("mail", "reader").text
    assert "post refuses personal" in site.ask("post", "reader", text=record).text
    (blocked,) = site.aw.incidents(tool="mail")
    assert "cannot permit" in site.aw.cli("policy", "allow", blocked["id"]).stderr
    assert site.ask("mail", "other").text == "sent"
    assert site.ask("post", "other", text=record).text == "posted"


def test_a_result_is_stored_masked_and_cut_and_replay_shows_it(site):
    text = "\x1b[2Jfirst\n" + "x" * 69 + f" {KEY} and more than fits " * 2
    (site.aw.work / "docs/long.txt").write_text(text)
    assert site.ask("read", "long", path="docs/long.txt", together=0).text == text
    (call,) = site.aw.calls(session="long")
    assert (call["result"], call["result_cut"]) == (text.replace(KEY, "[redacted]")[:100], True)
    replayed = site.aw.cli("replay", "--call", call["uid"], check=True).stdout
    assert "result | \\x1b[2Jfirst\n" in replayed and "[redacted] and more …" in replayed
    (failed,) = site.aw.calls(session="s7")
    assert failed["result"].startswith("PermissionError") and "payroll.txt" in failed["notice"]
    assert site.ask("records", "long", text="private").is_success
    assert "result" not in site.aw.calls(session="long", tool="records")[0]


def test_a_call_is_checked_again_when_it_is_approved(site):
    def waiting():
        return site.aw.ask("approvals")["approvals"]

    assert site.ask("refund", "big", "boss", amount=500).is_success
    assert site.refunds("big", 3) == 3
    with ThreadPoolExecutor(2) as pool:
        replies = [pool.submit(site.ask, "refund", "big", amount=500) for _ in range(2)]
        first, second = until(lambda: len(found := waiting()) == 2 and found, "two to wait")
        assert (first["session"], first["user"]) == ("big", "ada")
        site.aw.cli("approvals", "approve", first["id"], check=True)
        assert "blocked all the same" in site.aw.cli("approvals", "approve", second["id"]).stderr
        assert sorted(reply.result().status_code for reply in replies) == [200, 403]


def test_a_sealed_process_keeps_its_session_also_under_the_next_daemon(site):
    aw, user = site.aw, "eve@example.com"
    claim = "agentwatch call mail --session fresh --user boss -- true; echo $? > status"
    assert site.ask("records", user, user, text="x").is_success
    script = f"until [ -e go ]; do sleep 0.05; done; {claim}"
    assert site.ask("detach", user, user, script=script).is_success
    aw.ask("flush")
    site.restart_daemon()
    (aw.work / "go").touch()
    until(lambda: (aw.work / "status").exists() and (aw.work / "status").read_text())
    aw.ask("flush")
    calls = aw.listing("calls", "--session", user)
    assert [(c["tool"], c["user"], c["decision"]) for c in calls] == [
        ("records", "[redacted]", "allow"),
        ("detach", "[redacted]", "allow"),
        ("mail", "[redacted]", "block"),
    ]


def test_five_refunds_in_parallel_across_daemons_runs_and_a_prune(site):
    assert site.refunds("all at once", 12) == 5
    assert site.refunds("slow", 2) == 2
    site.restart_daemon()
    assert (site.refunds("all at once", 3), site.refunds("slow", 1)) == (0, 1)
    site.server.communicate(timeout=PATIENCE)

    def changes(policy):
        lines = site.aw.cli("policy", "simulate", policy, "--json").stdout.splitlines()
        return [
            (each["was"], each["now"])
            for each in map(json.loads, lines)
            if each["was"] != each["now"]
        ]

    assert changes(site.policy) == []
    assert changes(site.aw.policy(POLICY.replace("< 5", "< 4"))).count(("allow", "block")) >= 1
    explained = [
        "policy",
        "explain",
        site.policy,
        "read",
        "/usr/lib",
        "--tool=refund",
        "--arg=amount=1",
    ]
    for flag, status in {
        "--session=slow": 0,
        "--session=all at once": 1,
        "--after=refund=5": 1,
    }.items():
        assert site.aw.cli(*explained, flag).returncode == status
    site.aw.cli("prune", "--older-than", "0s", check=True)
    assert site.aw.listing("calls") == []
    site.restart_daemon()
    site.start()
    assert (site.refunds("all at once", 1), site.refunds("slow", 6)) == (0, 2)
    site.aw.cli("verify", check=True)
