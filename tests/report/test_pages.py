import base64
import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from tests.project import jsonl

pytestmark = pytest.mark.shared_cache
HOSTILE = (
    "<script>alert(1)</script>]]>\"'$\\frac$ <!channel>\n::error::forged\n````\n# title | [a](b) ##[error]\x1b[2J\x00"
)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def images(self):
        sources = (attrs["src"].removeprefix("data:image/svg+xml;base64,") for tag, attrs in self.tags if tag == "img")
        return [" ".join(ElementTree.fromstring(base64.b64decode(source)).itertext()) for source in sources]


@pytest.mark.charts
def test_the_report_shows_a_sweep_and_is_rebuilt_from_the_results_alone(project, clock):
    project.run("--sparsity=0.3,0.6", "--nash-update")
    run = project.run("--sparsity=0.3,0.6")
    html = (project.path / "report/report.html").read_text()
    page = Page(html)
    trade_off, *others = page.images()
    assert {"0.3", "0.6", "toy", "retention"} <= set(trade_off.split())
    assert ["milliseconds" in image for image in others] == [True, False, False] * 2
    assert all(attrs.get("href", "#").startswith("#") for _, attrs in page.tags)

    layers = run.results[2]["sparsity"]["layers"]
    assert [layer["heads"] for layer in layers["decoder"]] == [[8, 8], [0, 8], [0, 8], [8, 8]]
    assert f"{layers['encoder'][0]['neurons'][0]} of 128 neurons" in html
    worst = run.results[2]["worst"][0]
    assert worst["after"] < worst["before"]
    assert worst["dense"] + worst["pruned"] in page.text

    (project.path / "report/results.json").rename("moved.json")
    assert project.nash("report", "moved.json", "--out=again").exit_code == 0
    for name in ("report.html", "summary.md"):
        assert (project.path / "again" / name).read_text() == (project.path / "report" / name).read_text()


@pytest.mark.charts
@pytest.mark.shallow
def test_data_stays_text_everywhere(project, clock, server, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    rows = map(json.loads, (project.path / "suites/validation.jsonl").read_text().splitlines())
    project.write(
        "suites/validation.jsonl", jsonl(row | {"id": HOSTILE, "target": [row["target"], HOSTILE]} for row in rows)
    )
    (project.path / "suites/toy.yaml").rename(project.path / "suites/<b>$^$|*x*.yaml")
    project.run("--nash-update")
    project.damage()
    run = project.run("--junitxml=junit.xml", f"--nash-webhook={server.url}")
    assert run.verdicts == ["fail", "pass"]

    page = Page((project.path / "report/report.html").read_text())
    assert not {"script", "b"} & {tag for tag, _ in page.tags}
    assert "<script>alert(1)</script>" in page.text
    assert "<b>$^$|*x*" in page.images()[0]
    summary = Page(MarkdownIt().enable("table").render((project.path / "report/summary.md").read_text()))
    tags = [tag for tag, _ in summary.tags]
    assert not {"script", "b", "a", "h1", "em"} & set(tags)
    assert tags.count("td") == tags.count("th")
    assert "<b>$^$|*x*" in summary.text
    assert "<script>alert(1)</script>" in ElementTree.parse(project.path / "junit.xml").find(".//failure").text
    assert re.findall(r"^\s*::\w+", run.text, re.MULTILINE) == ["::error"]
    assert not re.search(r"##\[|\x1b|\x00", run.text)
    assert "&lt;!channel&gt;" in json.loads(server.bodies[0])["text"]


def test_items_that_did_not_run_are_reported(project):
    project.suite(reference="absent")
    assert project.run("--benchmark-skip").verdicts == ["error", "skipped"]
    assert "no column 'absent'" in Page((project.path / "report/report.html").read_text()).text


@pytest.mark.shallow
def test_drift_under_the_tolerance_is_noticed(project, clock):
    clock["noise"] = 0
    for step in range(6):
        clock["pruned"] = 0.5 * 1.05**step
        run = project.speed("--nash-update=all", "--nash-history=past", "--sparsity=0")
        assert (run.code, "speedup has drifted from 1.952 to 1.606 over 6 runs" in run.text) == (0, step == 5)
    assert len(run.results[0]["history"]) == 6
