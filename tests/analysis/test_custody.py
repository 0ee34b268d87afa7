import json

from agentwatch.analysis import custody
from agentwatch.store.query.reader import Reader
from tests.support import records
from tests.support.story import ACTIVE, HOSTILE, Story, hostile, relay


def _chain(story: Story, path: str) -> list[str]:
    with Reader(story.layout) as reader:
        steps = [step.to_json() for step in custody.trace(reader, str(story.work / path)).steps]
    return [f"{step['op']} {step['path'].removeprefix(f'{story.work}/')}" for step in steps]


def test_the_report_shows_the_path_from_fetch_to_refusal(story: Story) -> None:
    relay(story)
    lines = map(json.loads, story.cli("report", "--json").stdout.splitlines())
    (chain,) = (line for line in lines if line["type"] == "custody")
    assert [(step["tool"], step["op"], step["verdict"]) for step in chain["steps"]] == [
        ("fetch", "write", "allow"),
        ("rename", "rename", "allow"),
        ("copy", "read", "allow"),
        ("copy", "write", "allow"),
        ("execute", "exec", "breach"),
        ("execute", "exec", "breach"),
    ]
    assert "./out/c.sh [web]  may be a copy of ./out/b.sh" in story.cli("report").stdout
    assert "fetch [call_1]" in story.cli("report", "--call", "call_5").stdout


def test_a_chain_is_found_from_either_end(story: Story) -> None:
    relay(story)
    made = ["write out/a.sh", "rename out/a.sh", "read out/b.sh", "write out/c.sh"]
    assert _chain(story, "out/c.sh") == [*made, "exec out/c.sh"]
    assert _chain(story, "out/a.sh") == [*made, "exec out/b.sh", "exec out/c.sh"]


def test_renamed_folders_and_hard_links_are_followed(story: Story) -> None:
    story.start()
    story.did("write", "old/f")
    story.did("rename", "ol", new_path="elsewhere")
    story.did("rename", "old", new_path="new")
    story.did("link", "new/f", new_path="g")
    story.did("write", "new/f")
    story.did("delete", "new/f")
    story.did("exec", "g")
    whole = ["write old/f", "rename old", "link new/f", "write new/f", "delete new/f", "exec g"]
    assert _chain(story, "g") == _chain(story, "old/f") == whole


def test_an_earlier_file_of_the_same_name_is_left_out(story: Story) -> None:
    story.start()
    for op, path, more in (
        ("write", "f", {}),
        ("delete", "f", {}),
        ("write", "f", {}),
        ("write", "draft", {}),
        ("rename", "draft", {"new_path": "f"}),
        ("rename", "f", {"new_path": "never", "outcome": "failed", "errno": 13}),
        ("read", "f", {}),
    ):
        with story.call("shell", {}):
            story.did(op, path, **more)
    assert _chain(story, "f") == ["write draft", "rename draft", "read f"]


def test_a_redirection_opens_the_copy_before_its_source(story: Story) -> None:
    story.start()
    with story.call("fetch", {}):
        story.did("write", "a")
    with story.call("shell", {"command": "cat a > b"}):
        story.did("write", "b", pid=101)
        story.did("read", "a", pid=102)
    assert _chain(story, "b") == _chain(story, "a") == ["write a", "write b", "read a"]


def test_a_call_that_read_many_files_copied_only_the_labelled(story: Story) -> None:
    story.start()
    with story.call("build", {}):
        story.flood(20)
        story.did("read", "download", labels=["web"])
        story.did("write", "program", labels=["web"])
    assert _chain(story, "program") == ["read download", "write program"]


def test_copies_in_a_circle_end(story: Story) -> None:
    story.start()
    with story.call("swap", {}):
        for op, path in ("read", "a"), ("write", "b"), ("read", "b"), ("write", "a"):
            story.did(op, path)
    assert _chain(story, "a") == ["read a", "write b", "read b", "write a"]


def test_the_command(story: Story) -> None:
    relay(story)
    (story.work / "alias").symlink_to("out/c.sh")
    assert "fetch [call_1]" in story.cli("provenance", "alias").stdout
    steps = story.cli("provenance", "out/c.sh", "--json").stdout.splitlines()
    assert json.loads(steps[-2])["sources"] == [f"{story.work}/out/b.sh"]
    story.start()
    for arguments in ("unknown",), ("out/c.sh", "--run", "last"):
        done = story.cli("provenance", *arguments)
        assert done.returncode == 1 and "no recorded event names" in done.stderr


def test_hostile_text_stays_text(story: Story) -> None:
    hostile(story)
    text = story.cli("provenance", HOSTILE, check=True).stdout
    assert "rename" in text and not ACTIVE & set(text) and "\nFORGED" not in text


def test_a_folder_has_its_refused_reads_and_what_left_it(story: Story) -> None:
    story.start()
    with story.call("shell", {}):
        story.breached("read", "keys/id_rsa")
        story.did("read", "keysmith")
        story.did("rename", "keys/sub/old", new_path="out/old")
    with story.call("post", {}) as call:
        story.did("read", "out/old")
        story.did("connect", address="127.0.0.1", port=80)
        story.did("connect", address="127.0.0.1", port=81)
        story.record(records.flow(call, time=records.START + records.SECOND, bytes_sent=512))
    for name in "keys", "keys/", str(story.work / "keys"):
        steps = map(json.loads, story.cli("provenance", name, "--json").stdout.splitlines())
        assert [(step["op"], step["verdict"], step.get("bytes_sent")) for step in steps] == [
            ("read", "breach", None),
            ("rename", "allow", None),
            ("read", "allow", None),
            ("connect", "allow", 512),
        ]
    assert "sent 512 B, may have carried ./out/old" in story.cli("provenance", "keys").stdout


def test_a_crowded_folder_keeps_its_breaches_and_what_was_sent(story: Story) -> None:
    story.start()
    with story.call("post", {}) as call:
        story.breached("read", "docs/refused")
        story.did("read", "docs/sent")
        story.did("connect", address="127.0.0.1", port=80)
        story.record(records.flow(call, time=records.START + records.SECOND))
    with story.call("build", {}):
        story.flood(2 * custody.MAX_STEPS)
    with Reader(story.layout) as reader:
        chain = custody.trace_folder(reader, str(story.work / "docs"))
    assert chain.cut and [step.event.op for step in chain.steps[:3]] == ["read", "read", "connect"]


def test_data_that_went_out_before_the_read_carried_nothing(story: Story) -> None:
    story.start()
    with story.call("post", {}) as call:
        story.did("connect", address="127.0.0.1", port=80)
        story.did("read", "a")
        story.record(records.flow(call, time=records.START))
    assert _chain(story, "a") == ["read a"]
