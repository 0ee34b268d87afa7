"""The daemon keeps the store to an age and a size by itself."""

import os
import time
from contextlib import closing

import pytest

from agentwatch.store.write.writer import Writer
from tests.support import records as r
from tests.support.installation import until

DAY = 86400 * r.SECOND


@pytest.mark.kernel
def test_old_records_go_and_then_the_oldest_over_the_size(own):
    with closing(Writer(own.layout)) as writer:
        r.write_run(writer, 1, time.time_ns() - 40 * DAY)
        r.write_run(writer, 2, time.time_ns() - DAY)
    own.env |= {"AGENTWATCH_KEEP_FOR": "30d", "AGENTWATCH_MAX_SIZE": "1MB"}
    own.start()
    until(lambda: [run["name"] for run in own.runs()] == ["job2"], "the prune by age")
    flood = "import os\nfor n in range(12_000): os.close(os.open(f'{n:0200}', os.O_CREAT))"
    own.python("{version: 1, mode: audit, undo: false}", flood, check=True)
    until(lambda: "over 800000 bytes" in own.cli("verify", check=True).stdout, "the prune by size")
    until(lambda: os.path.getsize(own.layout.store) <= 1_000_000, "the file to shrink")
    status = own.ask("status")
    assert (status["max_size"], status["prune_error"], status["store_error"]) == (10**6, None, None)


@pytest.mark.parametrize(
    "words", [("--max-size", "500"), ("--keep-for", "30"), ("--keep-for", "0s")]
)
def test_a_limit_that_would_keep_nothing_is_refused(command, words):
    done = command("daemon", *words)
    assert (done.exit_code, words[0] in done.output) == (2, True)
