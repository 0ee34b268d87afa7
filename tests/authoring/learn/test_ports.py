import pytest

from agentwatch.authoring.learn import ports
from agentwatch.authoring.learn.needs import Evidence


def learned(*runs, host="127.0.0.1"):
    evidence = Evidence([])
    for number, used in enumerate(runs):
        for port in used:
            evidence.ports[port].add(str(number))
    endpoints = {(host, port) for used in runs for port in used}
    found = dict.fromkeys(ports.targets("connect", endpoints, evidence))
    return [target.rpartition(":")[2] for target in found]


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([[7001], [7350]], ["7000-8000"]),
        ([[7001, 40001], [7350, 40002]], ["7000-8000", "32768-60999"]),
        ([[7001, 40001], [40002]], ["7001", "32768-60999"]),
        ([[28000], [35000]], ["10000-10249", "10251-11210", "11212-27016", "27018-65535"]),
        ([[7001, 7002]], ["7001", "7002"]),
        ([[7001], [7001]], ["7001"]),
        ([[5432], [6379]], ["5432", "6379"]),
        ([[3000], [8080]], ["3000", "8080"]),
        ([[80], [443]], ["80", "443"]),
    ],
)
def test_only_ports_that_vary_between_runs_become_a_range(runs, expected):
    assert learned(*runs) == expected


def test_ports_on_another_machine_stay():
    assert learned([7001], [7350], host="db.example") == ["7001", "7350"]


def test_no_range_is_empty_or_holds_a_service():
    ranges = [
        range(int(a), int(b) + 1) for a, b in (r.split("-") for r in learned([1500], [40000]))
    ]
    assert all(ranges) and not any(port in each for each in ranges for port in (2375, 2376, 5432))
