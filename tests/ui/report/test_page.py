"""The HTML report, as a real browser lays it out."""

import html
import json
import os
import re
import shutil
import subprocess
from typing import Any

import pytest

from agentwatch.analysis.survey import Survey
from agentwatch.store.query.reader import Reader
from agentwatch.ui.report import page
from tests.support.story import ACTIVE, Story, hostile, ordinary, relay

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
browser = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH")

# The report runs no script, so a page around it does the measuring.
PROBE = """<iframe src="report.html" width="%d" height="800"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, all = query => [...page.querySelectorAll(query)];
  const visible = () => all("section.call").filter(section => section.offsetHeight).length;
  const box = element => element.getBoundingClientRect();
  const found = {
    text: page.body.innerText,
    tags: all("*").map(element => element.localName),
    attributes: all("*").flatMap(element => element.getAttributeNames()),
    fetched: frames[0].performance.getEntriesByType("resource").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    bars: all(".bar").map(bar => [box(bar).left, box(bar).right]),
    marks: all(".mark").map(mark => box(mark).left + box(mark).width / 2),
    tree: all("#tree code").map(code => [code.innerText, box(code).left]),
    broken: all("a").filter(link => !page.querySelector(link.getAttribute("href"))).length,
    visible: [visible(), (page.querySelector("#only").click(), visible())],
  };
  document.querySelector("pre").textContent = JSON.stringify(found);
};
</script>"""


def _look(story: Story, width: int) -> dict[str, Any]:
    story.cli("report", "--html", "report.html", check=True)
    (story.work / "probe.html").write_text(PROBE % width)
    flags = ["--headless", "--dump-dom", "--no-first-run", "--allow-file-access-from-files"]
    unwanted = ("gpu", "quic", "background-networking", "component-update", "sync")
    flags += [f"--disable-{feature}" for feature in unwanted]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={story.work}/profile"]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = [str(CHROMIUM), *flags, (story.work / "probe.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return dict(json.loads(html.unescape(re.findall(r"<pre>(.*)</pre>", dom, re.S)[0])))


@browser
def test_timeline_tree_and_filter(story: Story) -> None:
    ordinary(story)
    found = _look(story, 1100)
    assert "2 breaches (1 prevented, 1 NOT prevented)" in found["text"]
    edges = [edge for bar in found["bars"] for edge in bar]
    assert len(edges) == 8 and edges == sorted(set(edges))
    for (left, right), mark in zip(found["bars"][1:3], found["marks"], strict=True):
        assert left < mark < right
    (parent, outer), (child, inner) = found["tree"]
    assert (parent, child) == ("python3 agent.py", "ls out") and outer < inner
    assert found["visible"] == [5, 3]
    assert (found["fetched"], found["broken"], found["overflow"]) == (0, 0, 0)


@browser
def test_hostile_text_stays_text(story: Story) -> None:
    hostile(story)
    found = _look(story, 400)
    assert "<img src=x onerror=alert(1)><script>alert(1)</script>{{7*7}}" in found["text"]
    assert not ACTIVE & set(found["text"])
    assert not {"script", "img"} & set(found["tags"])
    assert not {"src", "onerror"} & set(found["attributes"])
    assert (found["fetched"], found["overflow"]) == (0, 0)


def _render(story: Story) -> str:
    with Reader(story.layout) as reader:
        return page.render(Survey(reader))


def test_it_has_the_chain_of_custody(story: Story) -> None:
    relay(story)
    chain = _render(story).partition("Chain of custody")[2]
    assert re.search("fetch.*rename.*may be a copy.*execute.*refused", chain, re.S)


def test_a_long_run_loses_quiet_calls_and_says_so(
    story: Story, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(page, "MAX_CALLS", 2)
    story.start()
    for _ in range(5):
        story.begin("quiet", {})
    with story.call("shell", {}):
        story.breached("read", "keys/last")
    text = _render(story)
    assert "3 later calls left out" in text and "keys/last" in text


def test_a_run_that_did_nothing(story: Story) -> None:
    story.start()
    assert "0 calls" in _render(story)
