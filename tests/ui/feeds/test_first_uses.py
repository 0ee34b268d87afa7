"""What `watch` marks as a tool's first use."""

from agentwatch.analysis.first_uses import FirstUses
from agentwatch.ui import timeline
from agentwatch.ui.feeds.follower import Live
from tests.support.story import Story


def test_each_is_marked_once_for_each_tool_whatever_the_run(story: Story) -> None:
    def work(tool: str, host: str) -> None:
        story.start()
        with story.call(tool, {}):
            story.did("exec", "/usr/bin/curl", argv=["curl"])
            story.did("connect", address="192.0.2.1", port=443, host=host)
            story.did("write", f"out/{len(host)}/a")

    def marked() -> list[str]:
        said = (line.partition("first use of this ")[2] for line in timeline.lines(live.look()))
        return [rest.split()[0] for rest in said if rest]

    live = Live(story.layout, None, FirstUses())
    work("shell", "a.example")
    assert marked() == ["program", "host", "folder"]
    work("shell", "a.example")
    assert marked() == []
    work("shell", "other.example")
    assert marked() == ["host"]
    work("fetch", "a.example")
    assert marked() == ["program", "host", "folder"]
    live.close()
