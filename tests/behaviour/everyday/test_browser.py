"""Playwright and Chromium load a page with no breach, and leave the user's own browser alone."""

import os

import pytest

pytestmark = [pytest.mark.kernel, pytest.mark.slow]

CHROMIUM = "/usr/bin/chromium"
# Chromium looks up its maker's hosts by itself.
ONLY_LOCALHOST = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost"
AGENT = f"""
import http.server, ssl, threading
from playwright.sync_api import sync_playwright
try:
    from agentwatch import tool
except ImportError:
    def tool(body): return body

class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"<html><script>document.title = 6 * 7</script>Some text")

@tool
def browse(url):
    with sync_playwright() as playwright:
        flags = [{ONLY_LOCALHOST!r}]
        browser = playwright.chromium.launch(executable_path={CHROMIUM!r}, args=flags)
        page = browser.new_page(ignore_https_errors=True)
        page.goto(url)
        seen = page.title(), page.screenshot()[1:4]
        browser.close()
        return seen

server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Page)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("site.crt", "site.key")
server.socket = context.wrap_socket(server.socket, server_side=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(browse(f"https://localhost:{{server.server_port}}/"))
"""
CERTIFICATE = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=a -keyout site.key -out site.crt"
BROWSER = """
    extends: [builtin:browser, builtin:credentials]
    orchestrator: {allow: {read: [site.crt, site.key], listen: [loopback]}}
    tools: {browse: {allow: {connect: [loopback]}}}
"""


@pytest.fixture(autouse=True)
def fresh(station):
    if not os.path.exists(CHROMIUM):
        pytest.skip("needs Chromium")
    station.restore("")


def test_playwright_in_a_tool(station):
    station.file("~/src/app/agent.py").write_text(AGENT)
    assert station.alone(CERTIFICATE).returncode == 0
    for policy in (BROWSER, "default"):
        done = station.run(policy, "python", "agent.py")
        assert (done.stdout, station.breaches()) == ("('42', b'PNG')\n", set()), done.stderr
        assert station.aw.alerts() == []
        assert station.aw.events(op="connect", tool="browse", verdict="allow", outcome="ok")
        assert station.aw.listing("changes") == []
    for folder in ("~/.pki/nssdb", "~/.config/chromium/Crash Reports"):
        assert os.listdir(station.file(folder)) == []
    assert station.alone("python agent.py").stdout == "('42', b'PNG')\n"


def test_chromium_by_itself(station):
    url = station.env["MIRROR"].replace("127.0.0.1", "localhost") + "/simple/"
    script = f"chromium --headless --no-sandbox '{ONLY_LOCALHOST}' --dump-dom {url} | grep -c greet"
    done = station.in_a_call("default", script)
    assert (done.stdout, station.breaches()) == ("1\n", set()), done.stderr
    assert station.alone(script).stdout == "1\n"
