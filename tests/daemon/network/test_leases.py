"""Days of a run, on a clock of the test's own."""

import itertools

import pytest

from agentwatch.daemon.network import lease_file, leases
from agentwatch.daemon.network.lease_file import LeaseFile
from agentwatch.daemon.network.leases import Leases
from agentwatch.daemon.network.resolver.owner import AddressAnswer, UpstreamRoute

HOUR, DAY = 3600, 86400


def answer(name, addresses, ttl=5):
    return AddressAnswer(name, False, tuple(addresses), ttl, UpstreamRoute("127.0.0.53"))


class World:
    def __init__(self):
        self.now, self.asked, self.granted = 0, [], {}
        self.dns = lambda: ["a"]
        self.ttl = 5
        self.leases = Leases(self.publish, lambda name: name.startswith("named"))

    def publish(self, lease):
        self.granted[lease.answer.name] = set(lease.addresses)

    def look_up(self, name="named"):
        self.leases.give(answer(name, self.dns(), self.ttl), (), self.now)

    def wait(self, seconds):
        end = self.now + seconds
        while (turn := min((lease.due for lease in self.leases), default=end + 1)) <= end:
            self.now = max(turn, self.now)
            for lease in self.leases.due(self.now):
                self.asked.append(self.now)
                found = self.dns()
                told = None if found is None else answer(lease.answer.name, found, self.ttl)
                self.leases.review(lease, told, self.now)
        self.now = end
        return self.granted.get("named")


@pytest.fixture
def world():
    return World()


def test_an_address_lasts_for_days_at_about_a_question_an_hour(world):
    world.look_up()
    assert world.wait(7 * DAY) == {"a"}
    assert 7 * 24 <= len(world.asked) <= 7 * 24 + 8


@pytest.mark.parametrize(("ttl", "end"), [(0, 60), (5, 60), (300, 591)])
@pytest.mark.parametrize("later", [["b"], []], ids=["moved", "gone"])
def test_an_address_that_dns_has_dropped_ends_after_its_time_to_live(world, ttl, end, later):
    world.ttl = ttl
    world.look_up()
    world.dns = lambda: later
    assert world.wait(end - 1) == {"a"}
    assert world.wait(1) == set()
    world.dns = lambda: ["a"]
    assert world.wait(HOUR) == {"a"}


def test_an_address_ends_though_the_client_keeps_looking_up_its_name(world):
    world.look_up()
    world.dns = lambda: ["b"]
    for _ in range(7):
        world.look_up()
        world.wait(10)
    assert world.granted == {"named": {"b"}}


def test_a_client_that_keeps_looking_up_causes_no_other_question(world):
    for _ in range(100):
        world.look_up()
        world.wait(30)
    assert world.asked == []


def test_one_odd_answer_or_a_day_without_any_takes_nothing_back(world):
    world.look_up()
    odd = iter([[]])
    world.dns = lambda: next(odd, ["a"])
    assert [world.wait(1) for _ in range(200)] == [{"a"}] * 200
    world.dns = lambda: None
    assert world.wait(DAY) == {"a"}


def test_an_address_from_a_pool_lasts_a_day_beyond_the_last_answer_that_had_it(world):
    numbers = itertools.count()
    world.dns = lambda: [str(next(numbers))]
    world.look_up()
    assert [world.wait(600) for _ in range(144)] == [{"0"}] * 144
    assert world.wait(2 * HOUR) == set()
    assert list(world.leases) == []


def test_a_pool_ends_with_its_name(world):
    for address in "abc":
        world.dns = lambda address=address: [address]
        world.look_up()
    assert world.wait(HOUR) == {"a", "b", "c"}
    world.dns = list
    assert world.wait(2 * HOUR) == set()


def test_a_crawl_is_not_asked_for_again_and_does_not_push_out_a_named_host(world):
    world.look_up()
    for number in range(3 * leases.MAX_ADDRESSES):
        world.look_up(f"site{number}")
    assert world.wait(55) == {"a"}
    assert len(world.asked) == 1
    assert sum(map(len, world.granted.values())) == len(list(world.leases)) <= leases.MAX_ADDRESSES


def test_the_file_stays_small_and_survives_a_line_cut_short(tmp_path, monkeypatch):
    monkeypatch.setattr(lease_file, "_SPARE_LINES", 10)
    monkeypatch.setattr(leases, "MAX_EARLIER", 1)
    path = tmp_path / "leases"
    book = Leases(LeaseFile(str(path)).note, lambda name: True)
    for number in range(100):
        book.give(answer("db.a.lan", [str(number)]), ("db",), number)
    assert len(path.read_text().split("\n")) < 15
    with path.open("a") as file:
        file.write('\n["cut", fal')
    book.give(answer("api", ["a"]), (), 100)
    assert LeaseFile(str(path)).read() == [
        (answer("db.a.lan", ["98", "99"], 0), ("db",)),
        (answer("api", ["a"], 0), ()),
    ]
