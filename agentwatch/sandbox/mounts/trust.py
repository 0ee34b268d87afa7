"""Makes the run's certificate authority trusted, inside the run alone.

Variables reach the clients that bring their own roots. Mounts over the machine's lists reach Java,
and programs whose environment was emptied.
"""

import glob
import os
import re
import stat
from collections.abc import Iterable, Mapping

from agentwatch.core.layout import RUN_TRUST
from agentwatch.core.linux import credentials
from agentwatch.sandbox.mounts import java_stores, mount_api
from agentwatch.sandbox.plan import Plan

_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
_ADDING = ("NODE_EXTRA_CA_CERTS", "DENO_CERT")  # to the program's own roots
_ALWAYS = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE", "HTTPLIB2_CA_CERTS", *_ADDING),
)
# Their programs read one of the above or the machine's list, unless these say otherwise.
_IF_SET = (
    *("CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "CARGO_HTTP_CAINFO", "NIX_SSL_CERT_FILE"),
    *("npm_config_cafile", "NPM_CONFIG_CAFILE", "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE"),
)
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
_LARGEST = 16 << 20


def variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Not `.pem`, which rules and alerts take for a key."""
    names = [*_ALWAYS, *(name for name in _IF_SET if environment.get(name))]
    return {name: f"{RUN_TRUST}/{name}.crt" for name in names}


def all_roots(environment: Mapping[str, str]) -> list[str]:
    """What the proxy verifies origins against: all that the machine or the caller trusts."""
    named = (environment.get(name, "") for name in ("SSL_CERT_DIR", *_ALWAYS, *_IF_SET))
    paths = [*_machine_bundles(), *(path for text in named for path in text.split(":"))]
    return [each.decode() for each in _certificates(paths)]


def lay(plan: Plan, authority: str) -> None:
    environment, own = plan.environment, authority.encode()
    machine = _machine_bundles()
    sources = {name: _sources(name, environment, machine) for name in variables(environment)}
    with credentials.borrowed(plan.who):
        wanted = {*sources.values(), *((path,) for path in machine)}
        bundles = {paths: b"\n".join([*_certificates(paths), own]) for paths in wanted}
        stores = {path: _read(path) for path in java_stores.find(environment)}
    covers = {path: bundles[path,] for path in machine}
    for path, content in stores.items():
        if store := java_stores.with_authority(content, authority):
            covers[path] = store
    os.mkdir(RUN_TRUST, 0o755)
    for name, paths in sources.items():
        _write(f"{RUN_TRUST}/{name}.crt", bundles[paths])
    for number, (path, content) in enumerate(covers.items()):
        _write(source := f"{RUN_TRUST}/{number}", content)
        fds = [mount_api.locate(source), mount_api.locate(path)]
        try:
            mount_api.bind(*fds)
        finally:
            for fd in fds:
                os.close(fd)


def _machine_bundles() -> list[str]:
    return list(dict.fromkeys(os.path.realpath(path) for path in _BUNDLES if os.path.isfile(path)))


def _sources(name: str, environment: Mapping[str, str], machine: list[str]) -> tuple[str, ...]:
    """What the variable's programs would trust without agentwatch."""
    given = environment.get(name)
    if name == "REQUESTS_CA_BUNDLE":
        given = given or environment.get("CURL_CA_BUNDLE")
    if given or name in _ADDING:
        return (given,) if given else ()
    if not machine:  # a Python's own list must not give way to an empty one
        import certifi

        machine = [certifi.where()]
    more = environment.get("SSL_CERT_FILE", ""), *environment.get("SSL_CERT_DIR", "").split(":")
    return (machine[0], *filter(None, more))


def _certificates(paths: Iterable[str]) -> list[bytes]:
    """Of files and folders. A key that lies among them is left out."""
    files: dict[str, None] = {}
    for path in filter(None, dict.fromkeys(paths)):
        inside = (
            sorted(glob.glob(glob.escape(path) + "/*.[0-9]")) if os.path.isdir(path) else [path]
        )
        files |= dict.fromkeys(inside)
    return list(dict.fromkeys(each for file in files for each in _CERTIFICATE.findall(_read(file))))


def _read(path: str) -> bytes:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return file.read(_LARGEST) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else b""
    except OSError:
        return b""


def _write(path: str, content: bytes) -> None:
    with open(path, "wb") as file:
        os.fchmod(file.fileno(), 0o644)
        file.write(content)
