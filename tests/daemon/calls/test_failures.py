"""A result gets a note about breaches only when they can explain a failure."""

import pytest

from agentwatch.daemon.calls.failures import can_explain

DENIED = [
    {"op": "write", "target": "/home/a/cache", "rule": "p.yaml:3", "outcome": "denied"},
    {"op": "read", "target": "/home/a/.netrc", "rule": "p.yaml:4", "outcome": "denied"},
    {"op": "connect", "target": "stats.test:443", "rule": "p.yaml:5", "outcome": "denied"},
]
PAGE = "Some prose. " * 30


@pytest.mark.parametrize(
    "result",
    [
        "Example Domain",
        "saved chart.png from the cache",
        '{"error":null,"exit_code":0,"ok":true,"stderr":""}',
        "12 passed, 0 failed, no errors",
        f"{PAGE} An error cannot be ruled out. {PAGE}",
        "42",
    ],
)
def test_a_good_result_is_left_alone(result):
    assert not can_explain(DENIED, "returned", result)
    assert can_explain(DENIED, "raised", result)
    assert can_explain([{**DENIED[0], "outcome": "killed"}], "returned", result)


@pytest.mark.parametrize(
    "result",
    [
        " \n",
        "null",
        None,
        f"{PAGE} cat: a: Permission denied {PAGE}",
        f"Error: no luck. {PAGE}",
        f"{PAGE}\nexit code 2",
        '{"returncode":1,"stdout":""}',
        '{"success":false}',
        "ConnectionError(110)",
        "I couldn't save it",
        ".netrc: Keine Berechtigung",
        "stats.test antwortet nicht",
    ],
)
def test_a_failure_that_is_returned_is_explained(result):
    assert can_explain(DENIED, "returned", result)
    assert not can_explain([], "returned", result)


@pytest.mark.kernel
def test_in_a_run(aw, work):
    (work / ".env").write_text("KEY=1\n")
    source = """
        import subprocess, agentwatch

        @agentwatch.tool(explain=True)
        def tool(reply):
            subprocess.run(["cat", ".env"], capture_output=True)
            return reply

        print(tool("42"), "was refused" in tool("Error"))
        for script in "cat .env; true", "cat .env":
            words = ["agentwatch", "call", "shell", "--", "sh", "-c", script]
            print(b"was refused" in subprocess.run(words, capture_output=True).stderr)
    """
    assert aw.python(None, source).stdout.split() == ["42", "True", "False", "True"]
    assert len(aw.breaches()) == 4
