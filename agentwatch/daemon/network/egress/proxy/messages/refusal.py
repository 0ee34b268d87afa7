"""An answer of the proxy's own."""

import http
from collections.abc import Sequence

import h11


class RequestRefused(Exception):
    def __init__(
        self, status: int, reason: str, headers: Sequence[tuple[bytes, bytes]] = ()
    ) -> None:
        super().__init__(reason)
        self.status, self._headers = status, headers

    def reply(self, closing: bool) -> tuple[h11.Response, bytes]:
        text = f"agentwatch: {self}"
        body = text.encode(errors="replace") + b"\n"
        headers = [
            ("Content-Type", "text/plain; charset=utf-8"),
            ("Content-Length", str(len(body))),
            ("X-Content-Type-Options", "nosniff"),
            # Clients show no body of a refused CONNECT.
            ("X-Agentwatch-Refusal", ascii(str(self)[:1024])[1:-1].strip()),
            *([("Connection", "close")] if closing else []),
        ]
        phrases = {status.value: status.phrase for status in http.HTTPStatus}
        reason = phrases.get(self.status, "")
        fields = [*self._headers, *((name.encode(), text.encode()) for name, text in headers)]
        return h11.Response(status_code=self.status, headers=fields, reason=reason), body
