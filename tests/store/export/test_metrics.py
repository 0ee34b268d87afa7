import subprocess

import httpx
from prometheus_client.parser import text_string_to_metric_families

from agentwatch.store.evidence.prune import prune
from tests.support import records as r
from tests.support.stores import add_run, cli, command


def samples(text):
    return {
        " ".join([sample.name.removeprefix("agentwatch_"), *sample.labels.values()]): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_metrics_count_what_is_stored(layout, writer):
    r.write_run(writer)
    waiting = r.call_begin(9, run=2, pending=True)
    writer.append([r.run_start(2), waiting, r.run_start(3), r.run_end(3, lost=7)], [], {})
    assert {
        "runs_total": 3,
        "open_runs": 1,
        "events_total": 9,
        "breaches_total": 2,
        "incidents_total": 2,
        "lost_events_total": 7,
        "calls_total allow": 3,
        "calls_total block": 1,
        "open_incidents high": 1,
        "open_incidents medium": 1,
        "waiting_approvals": 0,
        "daemon_up": 0,
    }.items() <= samples(cli(layout, "metrics").stdout).items()


def test_served_counters_grow_and_a_prune_does_not_lower_them(layout):
    arguments = command(layout, "metrics", "--listen", "0")
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = process.stderr.readline().split()[1]
            assert url.startswith("http://127.0.0.1:")

            def events():
                return samples(httpx.get(url, trust_env=False).text)["events_total"]

            assert events() == 0
            add_run(layout, 1)
            assert (events(), events()) == (9, 9)
            assert prune(layout, before=r.START + 100 * r.SECOND).events == 9
            add_run(layout, 2)
            assert events() == 18
            taken = url.split("/")[2]
            assert "cannot listen" in cli(layout, "metrics", "--listen", taken, status=2).stderr
        finally:
            process.terminate()
