"""Java's lists of roots. No variable names one without a line on every JVM's stderr."""

import base64
import glob
import hashlib
import os
import struct
import time
from collections.abc import Mapping

_MACHINES = ("/etc/ssl/certs/java/cacerts", "/etc/pki/ca-trust/extracted/java/cacerts")
_HOMES = ("/usr/lib/jvm/*", "/usr/java/*", "/opt/java/*")
_USERS = (".sdkman/candidates/java/*", ".gradle/jdks/*", ".jdks/*", ".asdf/installs/java/*")
_IN_A_HOME = ("lib/security/cacerts", "lib/security/jssecacerts", "jre/lib/security/cacerts")
_JKS = struct.pack(">II", 0xFEEDFEED, 2)
_TRUSTED_CERTIFICATE = 2
_DIGEST_SIZE = 20
_SALT = "changeit".encode("utf-16-be") + b"Mighty Aphrodite"  # the usual password, and the format's


def find(environment: Mapping[str, str]) -> list[str]:
    user = glob.escape(environment.get("HOME", "/"))
    patterns = (*_HOMES, *(f"{user}/{pattern}" for pattern in _USERS))
    homes = [home for pattern in patterns for home in glob.glob(pattern)]
    homes += filter(None, [environment.get("JAVA_HOME")])
    for folder in environment.get("PATH", os.defpath).split(":"):
        if os.path.isfile(folder + "/java"):
            homes.append(os.path.dirname(os.path.dirname(os.path.realpath(folder + "/java"))))
    paths = (*_MACHINES, *(f"{home}/{name}" for home in homes for name in _IN_A_HOME))
    return sorted({os.path.realpath(path) for path in paths if os.path.isfile(path)})


def with_authority(store: bytes, authority: str) -> bytes | None:
    """As JKS, which every Java reads. None for a store that cannot be read."""
    added = [base64.b64decode(authority.split("-----")[2])]
    if store.startswith(_JKS):
        count, entries = int.from_bytes(store[8:12], "big"), store[12:-_DIGEST_SIZE]
    elif earlier := _of_pkcs12(store):
        count, entries, added = 0, b"", earlier + added
    else:
        return None
    body = _JKS + struct.pack(">I", count + len(added)) + entries
    for number, certificate in enumerate(added):
        body += struct.pack(">I", _TRUSTED_CERTIFICATE) + _text(f"agentwatch-{number}")
        body += struct.pack(">Q", int(time.time() * 1000)) + _text("X.509")
        body += struct.pack(">I", len(certificate)) + certificate
    return body + hashlib.sha1(_SALT + body, usedforsecurity=False).digest()


def _of_pkcs12(store: bytes) -> list[bytes]:
    """The format of Java 18 and later."""
    import warnings

    from cryptography.hazmat.primitives.serialization import Encoding, pkcs12

    for password in (None, b"changeit"):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about old roots' serial numbers
                _, _, found = pkcs12.load_key_and_certificates(store, password)
                return [each.public_bytes(Encoding.DER) for each in found]
        except ValueError:
            continue
    return []


def _text(text: str) -> bytes:
    return struct.pack(">H", len(text)) + text.encode()
