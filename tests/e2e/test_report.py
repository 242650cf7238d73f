"""`fkq tunings report`, as a file and in a browser."""

import html
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import fkq
from wire import gemm

JOBS = [gemm([48, 40], [40, 24]), {"op": "conv", "x": [1, 4, 9, 9], "w": [8, 4, 3, 3]}]
HOSTILE = "</script><!--<img src=x onerror=\"document.title='owned'\">{{data}}"
BROWSER = shutil.which("chromium")

# It uses the page as a person would, and leaves what it saw in the title.
VISIT = """<script>
const all = (selector) => [...document.querySelectorAll(selector)];
const problems = () => all(".row").map((row) => row.cells[0].firstChild.textContent);
const seen = {title: document.title, images: all("img").length, figures: all(".figure").map((one) => one.textContent),
              labels: all(".gain").map((one) => one.firstChild.textContent),
              points: all(".point").length, roofs: all(".roof").length, bars: all(".gain").length, first: problems()};
all("th button").find((button) => button.textContent === "Gain").click();
seen.by_gain = problems();
all(".row")[0].click();
seen.details = all(".details")[0].textContent;
document.title = JSON.stringify(seen);
</script>"""


def write(path, lines):
    Path(path).write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def data_in(page):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page, re.S)[1])


def report(*words):
    run = fkq("--socket", "absent.sock", "tunings", "report", *words)
    assert run.returncode == 0, run.stderr
    return run.stdout


@pytest.fixture(scope="module")
def records(daemon):
    results = daemon.submit(*[job | {"tune": "now"} for job in JOBS])
    return [daemon.ask("tunings", "export", "--key", result["key"])[0] for result in results]


@pytest.fixture
def hostile_page(records):
    """One call that goes from 100 to 50 us, and ten that go from 10 to 1."""
    edited = [
        record
        | {"time_us": tuned, "library": {"plan": HOSTILE, "workspace": 0, "time_us": default}}
        | {"environment": record["environment"] | {"model": HOSTILE}}
        | {"candidates": [*record["candidates"], {"plan": HOSTILE, "workspace": 0, "rejected": HOSTILE}]}
        for record, default, tuned in zip(records, (100, 10), (50, 1), strict=True)
    ]
    workload = write("jobs.jsonl", [JOBS[0] | {"name": HOSTILE}, JOBS[1] | {"calls": 10}])
    return report(write("export.jsonl", edited), "--workload", workload)


def test_the_daemons_report_takes_filters_and_needs_nothing_else(daemon, records):
    assert "with 1 choice" in daemon.run("tunings", "report", "--match", "conv", "--out", "report.html").stdout
    page = Path("report.html").read_text()
    [row] = data_in(page)["rows"]
    assert (row["key"], row["time"], row["flops"]) == (records[1]["key"], records[1]["time_us"], 2 * 8 * 7 * 7 * 36)
    assert len(row["candidates"]) == len(records[1]["candidates"])
    assert re.findall(r"https?://[^\"]*|\b(?:src|href)=|url\(|@import", page) == ["http://www.w3.org/2000/svg"]


def test_joined_exports_count_each_problem_once_and_a_bad_one_writes_nothing(records):
    assert len(data_in(report(write("twice.jsonl", records * 2)))["rows"]) == 2
    assert data_in(report(write("none.jsonl", [])))["rows"] == []
    run = fkq("--socket", "absent.sock", "tunings", "report", write("bad.jsonl", [records[0], {}]), "-o", "report.html")
    assert (run.returncode, "bad.jsonl: line 2" in run.stderr, Path("report.html").exists()) == (2, True, False)


def test_hostile_text_stays_text(hostile_page):
    assert (hostile_page.count("</script>"), hostile_page.count("<!--"), hostile_page.count("<img")) == (2, 0, 0)
    assert HOSTILE in [row["name"] for row in data_in(hostile_page)["rows"]]


def visit(page, tmp_path):
    Path("report.html").write_text(page.replace("</body>", VISIT + "</body>"))
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--no-first-run"]
    command = [BROWSER, *flags, f"--user-data-dir={tmp_path}/profile", "--dump-dom", f"file://{tmp_path}/report.html"]
    drawn = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    return json.loads(html.unescape(re.search(r"<title>(.*?)</title>", drawn, re.S)[1]))


@pytest.mark.skipif(BROWSER is None, reason="needs chromium")
def test_the_page_leads_with_the_time_saved_against_the_programs_own(records, tmp_path):
    """PyTorch takes 30 us for each of 10 calls that now take 20, and stays the faster for the other problem."""
    tuned = [record | {"time_us": 20} for record in records]
    summary = [
        {"job": record["job"], "key": record["key"], "calls": 10, "taken": 0, "pytorch_us": before}
        for record, before in zip(records, (30, 15), strict=True)
    ]
    summary.append({"op": "aten::convolution_backward", "calls": 5, "taken": 0})
    seen = visit(report(write("export.jsonl", tuned), "--workload", write("run.jsonl", summary)), tmp_path)
    assert seen["figures"][0] == "100 µs savedof the 450 µs that 20 calls took before, on PyTorch's own kernels"
    assert seen["labels"] == [record["problem"] for record in records]


def test_the_times_of_another_size_are_not_shown_as_a_problems_own(records):
    def page(**more):
        row = {
            "job": records[0]["job"],
            "key": records[0]["key"],
            "calls": 10,
            "taken": 10,
            "pytorch_us": 987654,
        } | more
        return report(write("export.jsonl", records), "--workload", write("run.jsonl", [row]))

    assert "987654" in page()
    assert "987654" not in page(timed_as=records[1]["key"])


@pytest.mark.skipif(BROWSER is None, reason="needs chromium")
def test_the_page_works_in_a_browser(hostile_page, records, tmp_path):
    seen = visit(hostile_page, tmp_path)
    assert (seen["title"], seen["images"]) == ("fkq tuning report", 0)
    assert seen["figures"][0].startswith("140 µs saved")
    assert seen["figures"][1].startswith("3.33")
    assert (seen["points"], seen["bars"]) == (2, 2)
    assert seen["roofs"] >= 2
    assert seen["first"] == seen["by_gain"] == [record["problem"] for record in records[::-1]]
    assert f"rejected: {HOSTILE}" in seen["details"]
    assert all(candidate["plan"] in seen["details"] for candidate in records[1]["candidates"])
