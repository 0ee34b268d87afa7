from pathlib import Path

from tests import selection

TESTS = Path(selection.__file__).parent


def is_there(entry: str) -> bool:
    path, _, name = entry.partition("[")[0].partition("::")
    return (TESTS / path).exists() and (not name or f"def {name}(" in (TESTS / path).read_text())


def test_every_entry_names_tests_that_exist() -> None:
    assert [entry for entry in selection.FRAMEWORK + selection.SLOW if not is_there(entry)] == []


def test_an_entry_covers_whole_names_only() -> None:
    assert selection.covers("a", "tests/a/test_b.py::test_c")
    assert selection.covers("a/test_b.py::test_c", "tests/a/test_b.py::test_c[1]")
    assert not selection.covers("a/test_b.py::test_c", "tests/a/test_b.py::test_cd")
