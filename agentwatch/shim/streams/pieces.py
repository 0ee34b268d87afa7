"""A result that comes in pieces. It is hashed and screened as if they were joined."""

import hashlib

from agentwatch.core.client import RESULT_PREFIX
from agentwatch.shim import body, calls
from agentwatch.shim.context import OpenCall
from agentwatch.shim.plain_json import result_bytes


class Pieces:
    """Leaving its `with` block ends the call."""

    def __init__(self, call: OpenCall) -> None:
        self._call = call
        self._start = b""
        self._hash = hashlib.sha256()
        self._is_whole = True

    def __enter__(self) -> "Pieces":
        return self

    def add(self, piece: object) -> None:
        try:
            data = result_bytes(piece)
        except Exception:  # then the result has no hash, but the tool goes on
            self._is_whole = False
            return
        self._hash.update(data)
        if followed := data[: RESULT_PREFIX - len(self._start)]:
            self._start += followed
            calls.yielded(self._call, followed)

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if error is None or isinstance(error, GeneratorExit):  # its consumer has had enough
            digest = self._hash.hexdigest() if self._is_whole else None
            calls.end_in_pieces(self._call, self._start, digest)
        else:
            body.fail(self._call, error)
