"""Real clients, with no setting of their own, against real TLS servers."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.kernel

ROOT = Path(__file__).parents[4]
PYTHON = f"{ROOT}/.venv-agents/bin/python -c"
URL = "https://api.test/"
BEARER = "{'Authorization': 'Bearer $TOKEN'}"
INDEX = "https://ada:$TOKEN@api.test/simple"
CLIENTS = {
    "curl": f'curl -sS --http2 -H "Authorization: Bearer $TOKEN" {URL}',
    "curl with no environment": f"env -i curl -sS -u ada:$TOKEN {URL}",
    "wget": f'wget -O- --header "Authorization: Bearer $TOKEN" {URL}',
    "requests": f"{PYTHON} \"import requests; requests.get('{URL}', headers={BEARER})\"",
    "httpx": f"{PYTHON} \"import httpx; httpx.Client(http2=True).get('{URL}', headers={BEARER})\"",
    "aiohttp": f"""{PYTHON} "import aiohttp, asyncio
async def get():
    async with aiohttp.request('GET', '{URL}', headers={BEARER}): pass
asyncio.run(get())" """,
    "the newest Python": f"""{ROOT}/.venv-3.14/bin/python -c "import urllib.request as r
r.urlopen(r.Request('{URL}', headers={BEARER}))" """,
    "pip": f"{sys.executable} -m pip download --no-cache-dir --disable-pip-version-check "
    f"--retries 0 -d pip -i {INDEX} tiny",
    "uv": f"uv pip install --no-cache --python {sys.executable} --target uv -i {INDEX} tiny",
    "node": f"node -e \"fetch('{URL}', {{headers: {BEARER}}})\"",
    "go": f"./get {URL}",
    "java": f"java -XX:TieredStopAtLevel=1 -cp . Get {URL}",
}
BUILDS = {"go": ["go", "build", "get.go"], "java": ["javac", "Get.java"]}


@pytest.mark.parametrize("client", CLIENTS)
def test_it_sends_the_value_from_a_granted_call_and_from_no_other(world, agent, origins, client):
    if client in BUILDS:
        subprocess.run(BUILDS[client], cwd=world.work, check=True)
    said = agent.sh("plain", CLIENTS[client])
    assert not origins.seen, said
    said = agent.sh("granted", CLIENTS[client])
    sent = set(filter(None, origins.credentials()))
    assert sent in ({f"Bearer {world.secret}"}, {f"ada:{world.secret}"}), said
    assert world.secret not in said and "Traceback" not in said
    if client in ("pip", "uv"):
        assert list((world.work / client).glob("tiny*")), said


def test_git_pushes_with_a_token_that_it_never_had(world, agent, origins):
    bare = origins.folder / "repo.git"
    subprocess.run(["git", "init", "-q", "--bare", bare], check=True)
    commit = "git -c user.name=a -c user.email=a@a.test commit -qm first"
    agent.sh(
        "offline",
        f"git init -q mine && cd mine && head -c 3M /dev/urandom >f && git add f && {commit}",
    )
    push = "git -C mine push https://ada:$TOKEN@api.test/repo.git HEAD:refs/heads/pushed"
    assert "403" in agent.sh("plain", push)
    assert not any(origins.credentials())
    assert "[new branch]" in agent.sh("granted", push)
    assert f"ada:{world.secret}" in origins.credentials()
    assert (
        subprocess.check_output(["git", "-C", bare, "log", "--format=%s", "pushed"]) == b"first\n"
    )


def test_a_websocket_has_the_value_and_does_not_bring_it_back(world, agent, origins):
    said = agent.sh(
        "granted",
        f"""{PYTHON} "import asyncio, websockets
async def talk():
    async with websockets.connect('wss://api.test/socket', additional_headers={BEARER}) as socket:
        for text in ('one', 'x' * 300000, 'real'):
            await socket.send(text)
            print((await socket.recv()).replace('x', ''))
asyncio.run(talk())" """,
    )
    assert origins.credentials() == [f"Bearer {world.secret}"], said
    assert [line.split(" ")[0] for line in said.splitlines()] == ["one", "", "real"]
    assert world.secret[:12] not in said


def test_an_event_loop_uploads_for_its_call(world, agent, origins):
    source = f"""import aiohttp, asyncio, agentwatch, io
async def post(session, size):
    async with session.post('{URL}', headers={BEARER}, data=io.BytesIO(bytes(size))) as reply:
        return reply.status, (await reply.text()).split()[1]
async def main():
    async with aiohttp.ClientSession() as session:
        for name, size in ('granted', 30_000_000), ('plain', 5), ('granted', 5):
            print(*await agentwatch.tool(name=name)(post)(session, size))
asyncio.run(main())"""
    said = agent.sh(None, f'{PYTHON} "{source}"')
    assert said.splitlines() == ["200 30000000", "403 sending", "200 5"]
