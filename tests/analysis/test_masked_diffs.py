"""What a diff in a report shows, and what it does not."""

import pytest

from agentwatch.analysis.masked_diffs import is_secret_by_name, masked
from agentwatch.policy.judge.redact import Redactor

BODY = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7hunter2Us8cK"


def shown(path, *lines, own=()):
    head = "diff --git a/f b/f\nindex 1..2 100644\n--- a/f\n+++ b/f\n@@ -0,0 +1 @@\n"
    patch = (head + "".join(f"+{line}\n" for line in lines)).encode()
    return [line[1:] for line in masked(patch, path, Redactor(own), is_secret_by_name(path))[1:]]


@pytest.mark.parametrize(
    "path, line, left",
    [
        ("/a.py", f"client = Client('sk-{'hunter2' * 4}')", "client = Client('[redacted]')"),
        ("/a.py", 'DB_PASSWORD = "hunter2"  # ours', 'DB_PASSWORD = "[redacted]"  # ours'),
        ("/a.py", "token: str = b'hunter2'", "token: str = b'[redacted]'"),
        ("/a.py", 'env["API_KEY"] = "hun\\"ter2"', 'env["API_KEY"] = "[redacted]"'),
        ("/a.json", '{"apiKey": "hunter2", "n": 1}', '{"apiKey": "[redacted]", "n": 1}'),
        ("/a.yaml", "  password: hunter2 and more\r", "  password: [redacted]"),
        (
            "/a.sh",
            "export AWS_SECRET_ACCESS_KEY=hunter2",
            "export AWS_SECRET_ACCESS_KEY=[redacted]",
        ),
        ("/a.txt", "postgres://ann:hunter2@db/x", "postgres://ann:[redacted]@db/x"),
        ("/.env.local", "export DSN=hunter2", "export DSN=[redacted]"),
        ("/.env", "hunter2=", "[redacted]"),
        ("/.netrc", "machine db login ann password hunter2", "[redacted]"),
        ("/a.txt", BODY, "[redacted]"),
    ],
)
def test_a_secret_is_masked(path, line, left):
    assert shown(path, line) == [left]


@pytest.mark.parametrize(
    "path, line",
    [
        ("/a.py", "token = next(tokens)"),
        ("/a.py", 'if token == "end":'),
        ("/a.yaml", "max_tokens: 100"),
        ("/a.yaml", "token: ${{ secrets.TOKEN }}"),
        ("/.env.example", "PORT=80"),
        ("/sums", "ab12" * 16),
    ],
)
def test_ordinary_text_stays(path, line):
    assert shown(path, line) == [line]


def test_a_key_is_masked_and_what_follows_it_is_not():
    key = ["-----BEGIN PRIVATE KEY-----", BODY, "hunter2==", "-----END PRIVATE KEY-----"]
    assert shown("/a.txt", *key, "after") == ["[redacted]"] * 4 + ["after"]


def test_a_policys_pattern_may_be_anchored_or_span_lines():
    lines = "pin 1234", "<s>", "hunter2", "</s>"
    assert shown("/a", *lines, own=[r"^pin \d+$", "(?s)<s>.*</s>"]) == ["[redacted]"] * 2
