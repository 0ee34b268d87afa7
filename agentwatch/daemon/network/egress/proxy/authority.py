"""A run's certificate authority. Its key never leaves this process's memory."""

import ctypes
import datetime
import functools
import ipaddress
import ssl

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_PEM = serialization.Encoding.PEM
_LIFE = datetime.timedelta(days=3650)  # it ends with the run, whatever this says
_LEAF_LIFE = datetime.timedelta(days=360)
_CLOCK_SLACK = datetime.timedelta(days=2)
_KEPT = 256  # hosts' certificates
_USAGES = (
    *("digital_signature", "content_commitment", "key_encipherment", "data_encipherment"),
    *("key_agreement", "key_cert_sign", "crl_sign", "encipher_only", "decipher_only"),
)


class CertificateAuthority:
    def __init__(self, run_id: str) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._leaf_key = ec.generate_private_key(ec.SECP256R1())
        self._name = _named(f"agentwatch run {run_id}")
        self.pem = self._sign(
            self._begin(self._name, self._key, _LIFE)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_usage("key_cert_sign", "crl_sign"), critical=True)
        )
        self._context = functools.lru_cache(_KEPT)(self._make_context)

    def context(self, host: str) -> ssl.SSLContext:
        """For a server that is to pass for `host`."""
        return self._context(host, datetime.date.today())

    def _make_context(self, host: str, day: datetime.date) -> ssl.SSLContext:
        try:
            name: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
        except ValueError:
            name = x509.DNSName(host)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        leaf = self._sign(
            self._begin(_named(host[-64:]), self._leaf_key, _LEAF_LIFE)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(_usage("digital_signature"), critical=True)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(x509.SubjectAlternativeName([name]), critical=False)
            .add_extension(issuer, critical=False)
        )
        key = self._leaf_key.private_bytes(
            _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1", "http/1.0"])
        # ssl takes only a path. conda's Pythons have no `os.memfd_create`.
        with open(ctypes.CDLL(None).memfd_create(b"leaf", 0), "wb", buffering=0) as file:
            file.write(key + leaf)
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        return context

    def _begin(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, life: datetime.timedelta
    ) -> x509.CertificateBuilder:
        now, public = datetime.datetime.now(datetime.timezone.utc), key.public_key()
        builder = x509.CertificateBuilder(
            self._name, subject, public, x509.random_serial_number()
        ).add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
        return builder.not_valid_before(now - _CLOCK_SLACK).not_valid_after(now + life)

    def _sign(self, builder: x509.CertificateBuilder) -> bytes:
        return builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM)


def _named(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _usage(*wanted: str) -> x509.KeyUsage:
    return x509.KeyUsage(**{name: name in wanted for name in _USAGES})
