import subprocess

from agentwatch.sandbox.mounts import java_stores
from tests.support.origins import certificate


def test_a_store_of_a_newer_java_keeps_its_roots_and_gains_the_authority(tmp_path):
    def keytool(*arguments):
        command = ["keytool", "-J-XX:TieredStopAtLevel=1", "-keystore", store, *arguments]
        return subprocess.check_output([*command, "-storepass", "changeit"], text=True)

    store = tmp_path / "cacerts"
    for name in ("root", "run"):
        certificate(tmp_path / f"{name}.pem", ["a.test"])
    unprotected = ("certProtectionAlgorithm", "macAlgorithm")
    options = [f"-J-Dkeystore.pkcs12.{name}=NONE" for name in unprotected]
    keytool("-importcert", "-noprompt", "-file", tmp_path / "root.pem", *options)
    authority = (tmp_path / "run.pem").read_text()
    store.write_bytes(java_stores.with_authority(store.read_bytes(), authority))
    listing = keytool("-list", "-v")
    assert "CN=origin root" in listing and "CN=origin run" in listing
    assert java_stores.with_authority(b"no store", authority) is None
