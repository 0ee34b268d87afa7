"""The installation's Ed25519 key pair. A public key is passed around as 64 hex digits."""

import json
import os
from binascii import a2b_base64, b2a_base64

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from agentwatch.core.errors import AgentwatchError
from agentwatch.core.layout import Layout

# In RFC 8410's encodings the key follows a fixed prefix. The daemon writes them itself because
# cryptography's serialization module takes longer to import than the rest of the store.
_PRIVATE_PREFIX = bytes.fromhex("302e020100300506032b657004220420")
_PUBLIC_PREFIX = bytes.fromhex("302a300506032b6570032100")
_LARGEST_PEM = 64 << 10


def private_path(layout: Layout) -> str:
    return layout.keys + "/signing.key"


def public_path(layout: Layout) -> str:
    return layout.keys + "/signing.pub"


class Signer:
    """The private key. With `create`, a missing one is made."""

    def __init__(self, layout: Layout, *, create: bool = False) -> None:
        path = private_path(layout)
        if create and not os.path.exists(path):
            os.makedirs(layout.keys, mode=0o755, exist_ok=True)
            secret = Ed25519PrivateKey.generate().private_bytes_raw()
            _write(path, _pem("PRIVATE", _PRIVATE_PREFIX + secret), 0o600)
        try:
            der = a2b_base64("".join(_lines(path)[1:-1]))
            self._key = Ed25519PrivateKey.from_private_bytes(der.removeprefix(_PRIVATE_PREFIX))
        except OSError as error:
            raise AgentwatchError(
                f"cannot read the signing key {path}: {error.strerror};"
                f" restore it, or move {layout.store} aside to start a new record"
            ) from None
        except ValueError:
            raise AgentwatchError(f"{path} is not an Ed25519 private key in PEM") from None
        self.public = self._key.public_key().public_bytes_raw().hex()
        if not os.path.exists(public_path(layout)):
            _write(public_path(layout), public_pem(self.public), 0o644)

    def put_back(self, layout: Layout) -> None:
        """Writes the key again if its file is gone."""
        if not os.path.exists(private_path(layout)):
            os.makedirs(layout.keys, mode=0o755, exist_ok=True)
            secret = self._key.private_bytes_raw()
            _write(private_path(layout), _pem("PRIVATE", _PRIVATE_PREFIX + secret), 0o600)

    def sign(self, message: bytes) -> str:
        return self._key.sign(message).hex()


def public_pem(public: str) -> str:
    return _pem("PUBLIC", _PUBLIC_PREFIX + bytes.fromhex(public))


def _pem(kind: str, der: bytes) -> str:
    body = b2a_base64(der).decode("ascii")
    return f"-----BEGIN {kind} KEY-----\n{body}-----END {kind} KEY-----\n"


def _lines(path: str) -> list[str]:
    """Those that hold anything, however an editor or a shell has saved them."""
    with open(path, "rb") as file:
        data = file.read(_LARGEST_PEM)
    lines = data.decode(json.detect_encoding(data), "replace").splitlines()
    return [line.strip() for line in lines if line.strip()]


def _write(path: str, text: str, mode: int) -> None:
    draft = f"{path}.{os.getpid()}"
    with open(os.open(draft, os.O_CREAT | os.O_TRUNC | os.O_WRONLY, mode), "w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    os.replace(draft, path)


def read_public(path: str) -> str:
    from cryptography.hazmat.primitives.serialization import load_pem_public_key

    try:
        text = "\n".join(_lines(path))
        if "PRIVATE KEY-----" in text:
            raise AgentwatchError(f"{path} is a private key; give keys/signing.pub")
        key = load_pem_public_key(text.encode())
    except OSError as error:
        raise AgentwatchError(f"cannot read the public key {path}: {error.strerror}") from None
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise AgentwatchError(f"{path} is not an Ed25519 public key in PEM, as keys/signing.pub is")
    return key.public_bytes_raw().hex()


def is_signed(public: str, message: bytes, signature: str) -> bool:
    try:
        raw = bytes.fromhex(signature)
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(public)).verify(raw, message)
    except (InvalidSignature, ValueError, TypeError):
        return False
    return raw.hex() == signature
