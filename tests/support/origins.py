"""Real TLS servers and a company's proxy, in a network of the test's own."""

import asyncio
import base64
import contextlib
import datetime
import gzip
import hashlib
import io
import os
import ssl
import subprocess
import threading
import zipfile
from pathlib import Path
from urllib.parse import urlsplit

from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

WHEEL = "tiny-1.0-py3-none-any.whl"
PROXY_USER = "ada:p%40ss"


def certificate(path: Path, names) -> ssl.SSLContext:
    """Writes one that signs itself, and gives a server's context for it."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"origin {path.stem}")])
    now, day = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(days=1)
    made = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName(list(map(x509.DNSName, names))), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    path.write_bytes(made.public_bytes(pem))
    path.with_suffix(".key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path, path.with_suffix(".key"))
    return context


def _wheel() -> bytes:
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as wheel:
        wheel.writestr("tiny.py", "")
        about = "tiny-1.0.dist-info/"
        wheel.writestr(about + "METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        wheel.writestr(about + "WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(about + "RECORD", "")
    return data.getvalue()


class Origins:
    """One application behind every listener. `seen` has each request that reached it."""

    def __init__(self, host, folder: Path):
        self._host, self.folder = host, folder
        self.seen: list[web.BaseRequest] = []
        self.tunnels: list[str] = []  # the first line of each request to the company's proxy
        self.behind: dict[str, str] = {}  # the addresses of names, as that proxy knows them
        self.go_on = threading.Event()  # for /stream
        self._loop = asyncio.new_event_loop()
        self._thread = host.do(self._started)
        self._runner = self._do(self._application())

    def _started(self):
        thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        thread.start()
        return thread

    def _do(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _application(self):
        runner = web.ServerRunner(web.Server(self._answer, access_log=None), shutdown_timeout=0.1)
        await runner.setup()
        return runner

    def serve(self, address, port, context=None):
        site = web.SockSite(self._runner, self._host.listen(address, port), ssl_context=context)
        self._do(site.start())

    def serve_proxy(self, address, port, context=None):
        listener = self._host.listen(address, port)
        self._proxy = self._do(asyncio.start_server(self._forward, sock=listener, ssl=context))

    def close(self):
        self.go_on.set()
        self._do(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def credentials(self) -> list[str]:
        """What each request had in Authorization, with Basic decoded."""
        texts = (request.headers.get("Authorization", "") for request in self.seen)
        return [base64.b64decode(t[6:]).decode() if t.startswith("Basic ") else t for t in texts]

    async def _answer(self, request):
        self.seen.append(request)
        path, given = request.path, request.headers.get("Authorization", "")
        if path.startswith("/repo.git/"):
            return await self._git(request)
        if path == "/socket":
            socket = web.WebSocketResponse()
            await socket.prepare(request)
            async for message in socket:
                await socket.send_str(f"{message.data} {given}")
            return socket
        if path == "/early":
            return web.Response(status=401, text="not without a login")
        if path in ("/stream", "/drip", "/big"):
            return await self._stream(request, given)
        if path == "/simple/tiny/":
            return web.Response(text=f'<a href="/{WHEEL}">{WHEEL}</a>', content_type="text/html")
        if path == "/" + WHEEL:
            return web.Response(body=_wheel())
        if path == "/away":
            return web.Response(status=302, headers={"Location": request.query["to"] + given[7:]})
        if request.headers.get("Expect"):
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        digest, size = hashlib.sha256(), 0
        async for piece in request.content.iter_any():
            digest.update(piece)
            size += len(piece)
        text = f"{request.raw_path} {size} {digest.hexdigest()} {given}".encode()
        headers = {"X-Given": given, "Alt-Svc": 'h3=":443"'}
        if coding := request.query.get("coding"):
            text, headers = gzip.compress(text), {"Content-Encoding": coding}
        response = web.Response(body=text, headers=headers)
        if path == "/last":
            response.force_close()
        return response

    async def _stream(self, request, given):
        response = web.StreamResponse()
        await response.prepare(request)
        if request.path == "/stream":
            await response.write(b"data: one\n\n")
            await asyncio.to_thread(self.go_on.wait, 60)
            await response.write(b"data: two\n\n")
        elif request.path == "/drip":
            for letter in given:
                await response.write(letter.encode())
                await asyncio.sleep(0.002)
        else:
            for _ in range(int(request.query["mib"])):
                await response.write(bytes(1 << 20))
        return response

    async def _git(self, request):
        if "Authorization" not in request.headers:
            return web.Response(status=401, headers={"WWW-Authenticate": 'Basic realm="git"'})
        variables = {
            "PATH": os.defpath,
            "GIT_PROJECT_ROOT": str(self.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "ada",
            "PATH_INFO": request.path,
            "QUERY_STRING": request.query_string,
            "REQUEST_METHOD": request.method,
            "CONTENT_TYPE": request.content_type,
        }
        body = await request.content.read()
        done = subprocess.run(
            ["git", "http-backend"], input=body, env=variables, capture_output=True
        )
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        return web.Response(body=content, headers=headers)

    async def _forward(self, reader, writer):
        async def copy(source, sink):
            with contextlib.suppress(OSError), contextlib.closing(sink):
                while data := await source.read(1 << 16):
                    sink.write(data)
                    await sink.drain()

        first, *fields = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")
        self.tunnels.append(first)
        login = "Proxy-Authorization: Basic " + base64.b64encode(b"ada:p@ss").decode()
        method, target, _ = first.split()
        url = urlsplit(target if "://" in target else "//" + target)
        if login not in fields or url.hostname not in self.behind:
            status = 403 if login in fields else 407
            writer.write(f"HTTP/1.1 {status} No\r\nContent-Length: 0\r\n\r\n".encode())
            return writer.close()
        back, onward = await asyncio.open_connection(self.behind[url.hostname], url.port or 80)
        if method == "CONNECT":
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            kept = [f"{method} {url.path} HTTP/1.1", "Connection: close"]
            onward.write("\r\n".join(kept + [f for f in fields if f != login]).encode())
        await asyncio.gather(copy(reader, onward), copy(back, writer))
