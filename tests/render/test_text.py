"""The terminal, Markdown and JUnit renderers."""

import shlex
from fnmatch import fnmatchcase
from io import StringIO
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from property_tests.outcome import Fault, Kind
from reports.findings import Standing
from reports.model import Coverage
from reports.render import junit, markdown, terminal, wording
from tests.render.support import (
    AWKWARD,
    CPU,
    GPU,
    awkward_report,
    device,
    drift,
    evidence,
    finding,
    fleet_report,
    report,
)


def printed(show, *arguments):
    console = Console(file=StringIO(), width=80, force_terminal=False)
    show(*arguments, console)
    return console.file.getvalue()


def results(xml):
    """What each test case that did not pass came to."""
    return {
        (suite.get("name"), case.get("name")): result.tag
        for suite in ElementTree.fromstring(xml)
        for case in suite.iter("testcase")
        for result in case
        if result.tag != "system-out"
    }


@pytest.mark.parametrize("folder", ["my run/it's $HOME; ls", "-dash"])
def test_a_shell_reads_the_repro_line_as_meant(folder):
    name = "desk/target/gpu [0] *"
    *command, file, option, pattern = shlex.split(wording.repro_line(finding(devices=[name]), Path(folder)))
    assert (command, option) == (["farm", "repro"], "--device")
    assert Path(file) == Path(folder, "cases/3fa9c1.json") and not file.startswith("-")
    assert fnmatchcase(name, pattern) and not fnmatchcase("desk/target/gpu 0 x", pattern)


def test_the_terminal_ends_with_the_verdict():
    text = printed(terminal.show, report([finding(), drift()]), Path("out"))
    assert text.splitlines()[-1] == "1 new finding (1 noted)"
    assert f"  farm repro out/cases/3fa9c1.json --device '*/{GPU.partition('/')[2]}'" in text.splitlines()
    assert f"{GPU} 300 60 15 7 0 90%" in " ".join(text.split())
    assert max(map(len, text.splitlines())) <= 80


def test_the_terminal_keeps_long_ids_and_repro_lines_whole():
    name = "rack/cl/" + "long name " * 9 + "end"
    found = finding(devices=[name])
    lines = printed(terminal.show, report([found], [device(name)]), Path("out")).splitlines()
    assert name in lines
    assert f"  {wording.repro_line(found, Path('out'))}" in lines


def test_the_terminal_prints_markup_and_escapes_as_text():
    fault = Fault(Kind.CRASH, "crash", AWKWARD, evidence() | {"tensor": "[red]"})
    for text in (
        printed(terminal.show, awkward_report(), Path(AWKWARD)),
        printed(terminal.show_fault, fault),
    ):
        assert "[bold]y[/bold]" in text and r"\x1b[31m" in text
        assert text.replace("\n", "").isprintable()


def test_a_fault_shows_expected_allowed_and_actual():
    text = printed(terminal.show_fault, Fault(Kind.WRONG_RESULT, "wrong values", "it is wrong", evidence()))
    assert "[0, 0, 0, 6] 1 0.875 to 1.125 7.25" in " ".join(text.split())
    assert "it is wrong" in text and "and 16 more" in text


def test_a_green_run_that_tested_little_says_so():
    thin, full = report(devices=[device(coverage=Coverage(10, 1000))]), report()
    for render in (markdown.render, lambda run: printed(terminal.show, run, Path())):
        assert "Thin coverage" in render(thin) and "Thin coverage" not in render(full)


def test_markdown_keeps_outside_text_as_text():
    parser = MarkdownIt("commonmark").enable("table")
    page = parser.render(markdown.render(awkward_report()))
    assert not any(tag in page for tag in ("<b ", "<a ", "<em>", "<h1>"))
    row = ElementTree.fromstring(f"<div>{page}</div>").find(".//tbody/tr")
    assert [cell.findtext("code") or cell.text for cell in row][:2] == [wording.printable(AWKWARD), "300"]


def test_summaries_of_a_fleet_stay_short_and_say_what_they_leave_out():
    fleet = fleet_report()
    summary = markdown.render(fleet)
    assert summary.startswith("## 1000 new findings") and len(summary) < 20_000
    assert "980 more findings" in summary and "80 more devices" in summary
    assert "980 more findings" in printed(terminal.show, fleet, Path())


@pytest.mark.parametrize(
    ("standing", "result"),
    [("new", "failure"), ("known", "skipped"), ("flaky", "skipped"), ("fixed", None), ("noted", None)],
)
def test_junit_fails_only_new_findings(standing, result):
    xml = junit.render(report([finding(standing=Standing(standing))]))
    assert results(xml) == ({(GPU, "ConvolutionLayer"): result} if result else {})
    assert ElementTree.fromstring(xml).get("tests") == "6"


def test_junit_gives_each_device_its_own_repro_line():
    root = ElementTree.fromstring(junit.render(report([finding(devices=[CPU, GPU])])))
    lines = [failure.text.splitlines()[-1] for failure in root.iter("failure")]
    assert lines == [
        f"farm repro cases/3fa9c1.json --device '*/{name.partition('/')[2]}'" for name in (CPU, GPU)
    ]
    assert root.get("failures") == "2"


def test_junit_reports_an_incomplete_run_and_an_idle_device_as_errors():
    run = report(devices=[device(), device(GPU, passed=0, ops=["RNNLayer"])], problems=["interrupted"])
    assert results(junit.render(run)) == {
        (GPU, "RNNLayer"): "skipped",
        (GPU, "device"): "error",
        ("run", "complete"): "error",
    }


def test_junit_is_valid_whatever_a_driver_printed():
    root = ElementTree.fromstring(junit.render(awkward_report()))
    assert r"\x1b[31m\x00" in root.find(".//failure").text
