import json

from tests.support import records as r
from tests.support.stores import cli


def test_verify_says_what_a_sound_store_lacks(layout, writer):
    begun = [*map(r.run_start, (1, 2, 3, 4)), r.call_begin(1, run=2), r.call_begin(2, run=2)]
    ends = [r.call_end(1), r.call_end(2), r.run_end(1, lost=7), r.run_end(2), r.run_end(3)]
    writer.append([*begun, r.gap(2, (2,))], [], {}, ends)
    said = cli(layout, "verify").stdout
    assert "7 events lost, in run run0001" in said
    assert "unknown number of events may be lost, in run run0002" in said
    facts = json.loads(cli(layout, "verify", "--json").stdout)
    assert (facts["ok"], facts["lost"], facts["lost_unknown_runs"]) == (True, 7, ["run0002"])
    assert (facts["incomplete_calls"], facts["open_runs"]) == (1, 1)

    for run, is_marked in ("run0002", True), ("run0003", False):
        cli(layout, "export", "--bundle", bundle := f"{layout.root}/{run}", "--run", run)
        assert ("INCOMPLETE" in cli(layout, "verify", bundle).stdout) == is_marked
