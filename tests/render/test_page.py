"""report.html, in headless Chromium."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from reports.findings import Standing
from reports.model import Coverage
from reports.render import wording
from reports.render.html import render
from tests.render.support import (
    AWKWARD,
    CPU,
    GPU,
    awkward_report,
    device,
    drift,
    finding,
    fleet_report,
    report,
)

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1280,900",
    "--dump-dom",
]
HARNESS = """<script>
const $ = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];
const search = (text) => {
  $("#filter").value = text;
  $("#filter").dispatchEvent(new Event("input"));
  return all(".finding:not([hidden])").map((finding) => finding.id);
};
onload = async () => {
  const answer = await (async () => { SCRIPT })().catch(String);
  document.body.textContent = "ANSWER" + JSON.stringify(answer);
};
</script>"""


@pytest.fixture
def browse(tmp_path):
    """Open a report's page, and return what a script returns there."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")

    def run(shown, script):
        page = tmp_path / "report.html"
        page.write_text(render(shown, Path("my run")) + HARNESS.replace("SCRIPT", script), encoding="utf-8")
        flags = [*FLAGS, f"--user-data-dir={tmp_path / 'profile'}", "--virtual-time-budget=5000"]
        flags += ["--no-sandbox"] * (os.geteuid() == 0)
        dom = subprocess.run([chromium, *flags, page.as_uri()], capture_output=True, timeout=120, check=True)
        return json.loads(html.unescape(re.search("<body>ANSWER(.*)</body>", dom.stdout.decode())[1]))

    return run


def test_a_reader_gets_from_the_matrix_to_a_picture_and_a_repro_line(browse):
    known = finding("aaaaaa", ops=["GEMMConv2d"], standing=Standing.KNOWN, reason="a vendor's bug")
    seen = browse(
        report([known, finding(), drift(devices=[CPU], passing=[GPU])]),
        """
        const card = $("#finding-3fa9c1"), wasOpen = card.open;
        $(".matrix .bad a").click();
        const image = new Image();
        await new Promise((done) => Object.assign(image, {onload: done, src: card.querySelector("img").src}));
        const canvas = document.createElement("canvas").getContext("2d");
        canvas.drawImage(image, 0, 0);
        let copied;
        navigator.clipboard.writeText = async (text) => (copied = text);
        card.querySelector("button").click();
        return {
          first: document.body.innerText.split("\\n")[0],
          opened: [wasOpen, card.open],
          cells: all(".matrix td:not(.reach)").map((cell) => cell.className),
          size: [image.width, image.height],
          opacity: [...canvas.getImageData(0, 0, 7, 1).data].filter((_, i) => i % 4 == 3),
          copied,
          emulated: all(".matrix tbody th").map((name) => name.innerText.includes("emulated")),
          flagged: all(".strips tbody tr").map((row) => row.querySelectorAll(".flagged").length),
          filtered: [search("vendor's"), search("cortex"), search("absent")],
        };
        """,
    )
    assert seen == {
        "first": "1 new finding",
        "opened": [False, True],
        "cells": ["warn", "good", "good", "bad", "waived", "good"],
        "size": [7, 6],
        "opacity": [0, 0, 0, 0, 0, 0, 255],
        "copied": f"farm repro 'my run/cases/3fa9c1.json' --device '*/{GPU.partition('/')[2]}'",
        "emulated": [True, False],
        "flagged": [0, 2],
        "filtered": [["finding-aaaaaa"], ["finding-d71f70"], []],
    }


def test_outside_text_stays_text(browse):
    script = (
        """return [all("#leak").length, $(".matrix tbody th").textContent, $("#problems li").textContent]"""
    )
    assert browse(awkward_report(), script) == [0, *[wording.printable(AWKWARD)] * 2]


def test_a_fleet_is_shown_in_full(browse):
    script = """return [all(".matrix tbody tr").length, search("").length, search("board-99/").length]"""
    assert browse(fleet_report(), script) == [100, 1000, 10]


def test_the_page_refers_to_nothing_outside_itself():
    page = render(report([finding(), drift()]), Path())
    links = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert links and all(link.startswith(("#", "data:")) for link in links)
    assert "url(" not in page and "@import" not in page


@pytest.mark.parametrize(
    ("devices", "tone"),
    [([device()], "good"), ([device(coverage=Coverage(10, 1000))], "warn"), ([device(passed=0)], "warn")],
)
def test_only_a_run_that_tested_enough_looks_green(devices, tone):
    assert f'<header class="{tone}">' in render(report(devices=devices), Path())
