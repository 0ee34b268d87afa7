"""An answer of the proxy's own."""

import http

import h11


class RequestRefused(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status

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
        return h11.Response(status_code=self.status, headers=headers, reason=reason), body
