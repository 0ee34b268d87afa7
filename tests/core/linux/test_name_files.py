import pytest

from agentwatch.core.linux import name_files


def conf(text, host_name="box", **environment):
    return name_files.resolv_conf(text, host_name, environment)


def test_an_empty_file_gives_the_defaults():
    assert conf("") == (("127.0.0.1",), (), 1, 5, False, False)


def test_servers():
    lines = ["nonsense", "fe80:0::1%lo", "127.1 # ours", "10.0.0.1#ours", "10.0.0.2\r", "\0"]
    text = "".join(f"nameserver\t{line}\n" for line in lines) + " nameserver 10.0.0.3\n"
    assert conf(text).servers == ("fe80::1%lo", "127.0.0.1", "10.0.0.2")


@pytest.mark.parametrize(
    ("text", "search"),
    [
        ("", ("corp.lan",)),
        ("search\n;search a\n#search a\n search a", ("corp.lan",)),
        ("search .", ()),
        ("domain a\nsearch B.lan. c", ("b.lan", "c")),
        ("search b c\ndomain a d", ("a",)),
        ("search a # caf\xe9\r\n", ("a", r"\035", r"caf\233\013")),
    ],
)
def test_search_lists(text, search):
    assert conf(text, "box.corp.lan").search == search
    assert conf(text, "box.corp.lan", LOCALDOMAIN="x y\nz").search == ("x", "y")


def test_options_add_up_and_stay_within_bounds():
    text = "options ndots:2 timeout:99 use-vc\noptions ndots:" + "9" * 5000
    assert conf(text)[2:] == (15, 30, True, False)
    assert conf(text, RES_OPTIONS="ndots:x timeout:0 trust-ad")[2:] == (0, 1, True, True)


def test_hosts():
    text = "# none\n10.0.0.7 DB.lan db # ours\r\n\nfd00:0::7\tdb.lan\nx y\n10.0.0.8\n10.0.0.7 db"
    assert name_files.hosts(text) == {"db.lan": ["10.0.0.7", "fd00::7"], "db": ["10.0.0.7"]}
