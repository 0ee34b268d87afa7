"""What keeps the source easy to find one's way in. `lint-imports` checks the layers."""

import ast
import re
from collections import defaultdict
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
PACKAGE = CHECKOUT / "agentwatch"
SOURCES = sorted(PACKAGE.rglob("*.py"))
FOLDERS = sorted({path.parent for path in SOURCES})
MOST_MODULES = 14
# Tests of the whole product, and what tests share.
UNMIRRORED = {"behaviour", "guest", "manual", "packaging", "support", "upgrade"}


def holding(pattern):
    return {
        str(path.relative_to(PACKAGE)) for path in SOURCES if re.search(pattern, path.read_text())
    }


def test_each_folder_says_what_it_holds_and_holds_about_a_dozen_modules():
    for folder in FOLDERS:
        assert ast.get_docstring(ast.parse((folder / "__init__.py").read_text())), folder
        assert 1 < len(list(folder.glob("*.py"))) <= MOST_MODULES + 1, folder


def test_a_class_name_is_used_once():
    homes = defaultdict(list)
    for path in SOURCES:
        for name in re.findall(r"^class ([A-Z]\w*)", path.read_text(), re.MULTILINE):
            homes[name].append(path.name)
    assert {name: files for name, files in homes.items() if len(files) > 1} == {}


def test_tests_mirror_the_source():
    for test in (CHECKOUT / "tests").rglob("test_*.py"):
        folder = test.parent.relative_to(CHECKOUT / "tests")
        assert UNMIRRORED.intersection(folder.parts[:1]) or PACKAGE / folder in FOLDERS, test


def test_there_is_one_of_each():
    assert holding(r"\.judge_(path|exec|address|name)\b") == {
        "policy/judge/profile.py",
        "policy/judge/verdicts.py",
    }
    assert holding(r"gate\.decide\(") == {"policy/judge/admission.py"}
    assert holding(r"yaml\.(parse|\w*load)") == {"policy/language/yaml_reader.py"}
    assert holding(r'"op": "(begin|wait|end)"') == {"core/client.py"}


def test_sql_stays_in_the_store():
    outside = {name for name in holding(r"\bSELECT\b") if not name.startswith("store/")}
    assert outside == {"analysis/threats/labelled_results.py"}  # a scratch file of its own
