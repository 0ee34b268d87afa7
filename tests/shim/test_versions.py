"""The tests that call the shim directly, in each supported Python."""

import subprocess
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
UNITS = [
    *(f"tests/shim/test_{name}.py" for name in ("outside_a_run", "plain_json", "rulesets")),
    *("tests/shim/test_source.py", "tests/core/test_client.py", "tests/core/test_landlock.py"),
]


def test_the_unit_tests_pass(stocked_python, tmp_path):
    options = ["-q", "--noconftest", "-p", "no:cacheprovider", "-o", "addopts="]
    command = [stocked_python, "-m", "pytest", *options, f"--basetemp={tmp_path}", *UNITS]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
