"""Where a request has placeholders, and the request with values in their stead."""

import base64
import binascii
from collections.abc import Iterable, Sequence
from urllib.parse import quote, unquote_plus

from agentwatch.daemon.network.egress.proxy.messages.fields import Headers
from agentwatch.daemon.state.secret_values import HeldSecret

Place = tuple[str, str, str]  # a secret's name, "header" or "query", and the name of that


def find(held: Sequence[HeldSecret], headers: Headers, query: str) -> list[Place]:
    texts = [("header", name.lower().decode(), _opened(name, text)[1]) for name, text in headers]
    parts = query.split("&") if query else ()
    texts += [("query", _key(part), part.partition("=")[2].encode()) for part in parts]
    found = (
        (secret.name, kind, name)
        for secret in held
        for mark in [secret.placeholder.encode()]
        for kind, name, text in texts
        if mark in text
    )
    return list(dict.fromkeys(found))


def swap(
    held: Sequence[HeldSecret], places: Iterable[Place], headers: Headers, query: str
) -> tuple[Headers, str]:
    """`query` is without its `?`."""
    for name, kind, key in places:
        for secret in (each for each in held if each.name == name):
            if kind == "header":
                headers = [
                    (field, _filled(secret, field, text) if field.lower() == key.encode() else text)
                    for field, text in headers
                ]
            else:
                query = "&".join(_in_query(secret, key, part) for part in query.split("&"))
    return headers, query


def value_of(secret: HeldSecret) -> bytes:
    return secret.value.encode("utf-8", "surrogateescape")


def _key(part: str) -> str:
    return unquote_plus(part.partition("=")[0])


def _in_query(secret: HeldSecret, key: str, part: str) -> str:
    """Only a whole value: some servers also split at `;`."""
    name, _, text = part.partition("=")
    if _key(part) != key or ";" in text:
        return part
    return name + "=" + text.replace(secret.placeholder, quote(value_of(secret), safe=""))


def _opened(field: bytes, text: bytes) -> tuple[bytes, bytes]:
    """The scheme and the decoded credentials if they are Basic, else nothing and the text."""
    if text[:6].lower() == b"basic " and field.lower() == b"authorization":
        try:
            return text[:6], base64.b64decode(text[6:].strip(), validate=True)
        except binascii.Error:
            pass
    return b"", text


def _filled(secret: HeldSecret, field: bytes, text: bytes) -> bytes:
    scheme, inner = _opened(field, text)
    filled = inner.replace(secret.placeholder.encode(), value_of(secret))
    return scheme + base64.b64encode(filled) if scheme else filled.strip()
