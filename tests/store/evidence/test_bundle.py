import random
import shutil

import pytest

from agentwatch.core.layout import Layout
from agentwatch.store import keys
from agentwatch.store.evidence import bundle, checkpoints
from agentwatch.store.evidence.prune import prune
from agentwatch.store.evidence.verify import Broken
from tests.support import records as r
from tests.support.stores import cli, everything, sql, verified


def made(layout, path, run=None):
    with bundle.made(layout, run) as (file, _):
        path.write_bytes(file.read())
    return str(path)


def test_a_bundle_verifies_elsewhere_with_the_public_key_alone(filled, tmp_path):
    evidence, key, kept = (tmp_path / name for name in ("evidence", "key.pub", "kept"))
    key.write_text(cli(filled, "checkpoint", "--public-key").stdout)
    kept.write_text(cli(filled, "checkpoint").stdout)
    cli(filled, "export", "--bundle", evidence)
    with open(keys.private_path(filled), "rb") as file:
        assert file.read().splitlines()[1] not in evidence.read_bytes()
    shutil.rmtree(filled.root)
    done = cli(filled, "verify", evidence, "--key", key, "--checkpoint", kept)
    assert "18 of them events" in done.stdout
    assert "give --key" not in done.stdout
    assert "give --key" in cli(filled, "verify", evidence).stdout
    assert sql(str(evidence), "SELECT count(*) FROM events") == [(18,)]


def test_another_key_does_not_pass(filled, tmp_path):
    other = Layout(tmp_path / "other")
    r.fill(other)
    forged = made(other, tmp_path / "forged")
    assert (
        "not the expected"
        in cli(other, "verify", forged, "--key", keys.public_path(filled), status=1).stdout
    )


def test_changing_any_byte_fails(filled, tmp_path):
    path = tmp_path / "evidence"
    made(filled, path)
    good, rng = path.read_bytes(), random.Random(3)
    places = [0, 16, 60, 68, *rng.sample(range(len(good)), 120), *range(-330, 0, 7), -1]
    for place in places:
        bad = bytearray(good)
        bad[place] ^= 1 << rng.randrange(8)
        path.write_bytes(bad)
        with pytest.raises(Broken):
            bundle.verify_bundle(str(path), None)
    for bad in good[:-1], good[:-400], good[:5000], good + b"\n":
        path.write_bytes(bad)
        with pytest.raises(Broken):
            bundle.verify_bundle(str(path), None)


def test_an_edit_in_a_bundle_is_named(filled, tmp_path):
    path = tmp_path / "evidence"
    ((seq,),) = sql(made(filled, path), "SELECT min(seq) FROM events WHERE path LIKE '%id_rsa'")
    path.write_bytes(path.read_bytes().replace(b"id_rsa", b"readme"))
    assert f"record {seq}, an event" in cli(filled, "verify", path, status=1).stdout


def test_a_bundle_of_one_run_holds_nothing_of_another(filled, tmp_path):
    point = checkpoints.take(filled)
    path = tmp_path / "elsewhere" / "events.db"
    path.parent.mkdir()
    assert bundle.verify_bundle(made(filled, path, "job1"), point.key, [point]).events == 9
    assert not any(word in path.read_bytes() for word in (b"job2", b"run0002", b"uid5"))
    assert everything(Layout(path.parent)) == everything(filled, run="job1")
    shutil.copy(path, filled.store)
    with pytest.raises(Broken, match="not the whole store"):
        verified(filled)


def test_a_pruned_store_can_be_bundled(filled, tmp_path):
    prune(filled, before=r.START + 86404 * r.SECOND)
    for run in None, "job2":
        assert bundle.verify_bundle(made(filled, tmp_path / "evidence", run), None).events == 1


def test_a_tampered_store_is_not_signed(filled, tmp_path):
    sql(filled.store, "DELETE FROM approvals")
    done = cli(filled, "export", "--bundle", tmp_path / "evidence", status=1)
    assert "no bundle was made" in done.stderr
    assert not (tmp_path / "evidence").exists()


def test_bad_input_is_named(filled, tmp_path):
    assert "is not a bundle" in cli(filled, "verify", __file__, status=2).stderr
    assert (
        "part of the installation"
        in cli(filled, "export", "--bundle", filled.store, status=2).stderr
    )
    assert (
        "cannot write" in cli(filled, "export", "--bundle", tmp_path / "no/file", status=2).stderr
    )
    cli(filled, "export", "--bundle", tmp_path / "file", "--breaches", status=2)
    assert verified(filled).events == 18
