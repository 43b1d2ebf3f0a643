"""The report, as a browser reads it."""

import json
import re
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest
from model_builder import Builder
from samples import MATMUL

import tilewright as tw

HOSTILE = '<script>alert(1)</script><img src=x onerror="1">&amp;'
SIZES = {"M": 48, "K": 32, "N": 40}


class Page(HTMLParser):
    """The elements that Chromium made of a file, each with the text that begins it."""

    def __init__(self, path):
        super().__init__()
        self.elements = []
        browser = [
            "chromium", "--headless", "--no-sandbox", "--disable-gpu", "--no-first-run",
            "--disable-background-networking", "--disable-component-update",
            "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={Path('browser').resolve()}",
            "--dump-dom", Path(path).resolve().as_uri(),
        ]  # fmt: skip
        self.feed(
            subprocess.check_output(browser, text=True, timeout=120, stderr=subprocess.DEVNULL)
        )

    def handle_starttag(self, tag, attributes):
        self.elements.append({"tag": tag, "text": "", **dict(attributes)})

    def handle_data(self, text):
        if self.elements:
            self.elements[-1]["text"] += text

    def having(self, **wanted):
        return [
            e for e in self.elements if all(e.get(k.rstrip("_")) == v for k, v in wanted.items())
        ]


@pytest.mark.debian_tools
def test_the_page_shows_what_was_tuned(command):
    b = Builder()
    model = b.model(b("Relu", b.dense(b.input("x", [16, 64]), 64, 64)))
    model.graph.name = model.graph.node[0].name = HOSTILE
    tw.compile(model, trials=4)
    tuned = tw.compile(MATMUL, sizes=SIZES, trials=6)
    record = json.loads(command("db", "export", "--kernel", "matmul").stdout)
    record["history"]["rejected"] = {HOSTILE: 17}
    Path("other.jsonl").write_text(json.dumps(record | {"target": HOSTILE}))
    command("db", "import", "other.jsonl")

    assert "1 model" in command("report", "-o", "report.html").stdout
    page = Page("report.html")
    assert not page.having(tag="script") + page.having(tag="img")
    assert not any("src" in element or "onerror" in element for element in page.elements)
    anchors = {"#" + element["id"] for element in page.having(tag="section")}
    assert {element["href"] for element in page.having(tag="a")} == anchors
    assert sum(HOSTILE in element["text"] for element in page.having(tag="h3")) >= 2
    assert page.having(tag="td", text=HOSTILE)

    assert len(page.having(class_="roof")) == 1
    assert len(page.having(tag="circle")) == len(page.having(class_="best")) == len(anchors)
    for line in page.having(tag="polyline"):
        assert re.fullmatch(r"(\d+\.\d,\d+\.\d )+", line["points"])
    s = tw.Schedule(MATMUL, sizes=SIZES)
    exec(page.having(class_="schedule")[0]["text"], {"s": s})
    assert tw.compile(s).source("scheduled") == tuned.source("scheduled")


def test_a_report_of_nothing_and_one_that_cannot_be_written(command, database):
    assert "0 kernels" in command("report", "-o", "report.html").stdout
    assert "cannot write" in command("report", "-o", "absent/report.html", status=1).stderr
    tw.compile(MATMUL, sizes=SIZES, trials=1)
    assert "it is the tuning database" in command("report", "-o", database, status=1).stderr
