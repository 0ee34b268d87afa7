"""Which parts of a file name are taken to vary."""

import random
import string

import pytest

from agentwatch.authoring.learn import shapes
from agentwatch.authoring.learn.anchors import ANY


@pytest.mark.parametrize(
    "name, pattern",
    [
        ("app-2026-12-25T09:30:00.123Z.log", "app-*.log"),
        ("dump20261225_0930.sql", "dump*.sql"),
        ("bill-25.12.2026.pdf", "bill-*.pdf"),
        ("sales-2026-12.csv", "sales-*.csv"),
        ("trace-1798515000123.json", "trace-*.json"),
        ("job-0955a5d3-52c2-4aed-b215-d9abdfab91da", "job-*"),
        ("tmpqwertyui.wav", "tmp*.wav"),
        ("tmp.Ab3dEf6hIj", "tmp.*"),
        ("worker.4711.pid", "worker.*.pid"),
        ("app-25-Dec-2026.log", "app-*.log"),
        ("log Fri Dec 25 09:05:01 2026.txt", "log *.txt"),
        ("notes_december_25th.md", "notes_*.md"),
        ("call 2026-12-25 09.05 AM.txt", "call *.txt"),
        ("dump25DEC26.sql", "dump*.sql"),
        ("backup-Friday.tar", "backup-*.tar"),
        ("marketing-may.md", None),
        ("decimal64.c", None),
        ("song.mp3", None),
        ("sha256sums", None),
        ("sediments", None),
        ("deadbeef.txt", None),
    ],
)
def test_one_name(name, pattern):
    shape = shapes.of(name, random=True, counters=True)
    assert (shape and shape.text.replace(ANY, "*")) == pattern


@pytest.mark.parametrize("name", ["state.json.tmp", "report.partial", "my-database.lock"])
def test_words_are_not_random_in_a_file_that_lasts(name):
    assert shapes.of_drawn(name, temporary=False) is None


@pytest.mark.parametrize("form", ["state.{}.part", ".report_{}", "draft{}.md"])
@pytest.mark.parametrize(
    "letters, length",
    [(string.ascii_lowercase + string.digits + "_", 8), (string.ascii_letters + string.digits, 6)],
)
def test_two_draws_cover_a_third(form, letters, length):
    draw = random.Random(0)
    for _ in range(500):
        one, other, third = (form.format("".join(draw.choices(letters, k=length))) for _ in "123")
        shape = shapes.of_pair(one, other, temporary=True)
        assert shapes.matcher(shape.text).fullmatch(third), (one, other)
        assert shapes.has_stem(shape.text)
