"""The dashboard in the Chromium on PATH.

The server, the runs and the browser are real, and share this machine. Contenders take turns.
"""

import contextlib
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import psutil
from harness import Options, tables
from harness.processes import require
from harness.tables import Pieces
from playwright.sync_api import Browser, Page, expect, sync_playwright

FLOWS = Path(__file__).with_name("flows.py")
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
SHOWN = """selector => new Promise(resolve => {
    const look = () => document.querySelector(selector)
        ? setTimeout(() => resolve(performance.now())) : requestAnimationFrame(look);
    requestAnimationFrame(look);
})"""
SCROLL = """async () => {
    const list = document.querySelector(".list"), frames = [];
    for (let before = await new Promise(requestAnimationFrame); frames.length < 300; ) {
        list.scrollTop += 48;
        const now = await new Promise(requestAnimationFrame), { left, bottom } = list.getBoundingClientRect();
        frames.push([now - before, !document.elementFromPoint(left + 50, bottom - 5).closest(".span-row")]);
        before = now;
    }
    return frames;
}"""
WATCH_LOGS = """() => {
    window.delays = [];
    new MutationObserver(changes => requestAnimationFrame(() => {
        const stamps = changes.flatMap(change => [...change.addedNodes]).map(entry => entry.querySelector("p"));
        delays.push(...stamps.map(stamp => Date.now() - stamp.textContent * 1000).filter(Boolean));
    })).observe(document.querySelector(".feed"), { childList: true });
}"""
AUDIENCES = ("no viewer", "five pages", "their requests alone")
Line = list[object]


class Project:
    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self.folder, self._env = folder, os.environ | {"SEGUE_HOME": str(folder / "state")}

    def start(self, *words: object) -> subprocess.Popen[str]:
        argv, pipes = [sys.executable, *map(str, words)], {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        return subprocess.Popen(argv, cwd=self.folder, env=self._env, text=True, **pipes)

    def run(self, flow: str, id: str, *numbers: int) -> subprocess.Popen[str]:
        (self.folder / "go").unlink(missing_ok=True)
        return self.start(FLOWS, flow, id, *numbers)

    def finish(self, run: subprocess.Popen[str]) -> float:
        """Let it begin its work, and return how long that took."""
        (self.folder / "go").touch()
        return float(run.communicate()[0])

    @contextlib.contextmanager
    def dashboard(self) -> Iterator[str]:
        with self.start("-m", "segue", "ui", "--port", 0) as server:
            try:
                yield server.stdout.readline().strip()
            finally:
                server.terminate()


@contextlib.contextmanager
def opened(browser: Browser, url: str) -> Iterator[Page]:
    with browser.new_context(viewport={"width": 1360, "height": 860}) as context:
        page = context.new_page()
        page.goto(url, wait_until="commit")
        yield page


def opening(browser: Browser, root: Path, runs: int) -> Iterator[Line]:
    """From the navigation to the first rows painted, on a server that has not read that run before."""
    few, many = Project(root / "few"), Project(root / "many")
    for steps in (1, 100, 10_000):
        few.finish(few.run("chain", f"steps-{steps}", steps))
    few.run("short", "short", 97).wait()
    many.run("short", "short", 1000).wait()
    cases = {
        "A run of 100 steps": (few, "#/runs/steps-100", ".span-row"),
        "A run of 10,000 steps": (few, "#/runs/steps-10000", ".span-row"),
        "A list of 100 runs": (few, "#/runs", ".run-row"),
        "A list of 1,000 runs": (many, "#/runs", ".run-row"),
    }
    timings = defaultdict(list)
    for _ in range(runs):
        for name, (project, route, selector) in cases.items():
            with project.dashboard() as url:
                with opened(browser, url + "#/runs/steps-1") as page:  # So that the server has started.
                    page.evaluate(SHOWN, ".span-row, .notice")
                with opened(browser, url + route) as page:
                    timings[name].append(page.evaluate(SHOWN, selector))
    names = list(cases)
    for small, large in (names[:2], names[2:]):
        ratio = statistics.median(timings[large]) / statistics.median(timings[small])
        yield [f"{small} opens", *_spread(timings[small]), ""]
        yield [f"{large} opens", *_spread(timings[large]), _verdict(f"{ratio:.2f}x", "about 1x", ratio <= 1.25)]


def scrolling(browser: Browser, root: Path, runs: int) -> Iterator[Line]:
    project = Project(root / "scrolling")
    project.finish(project.run("chain", "long", 10_000))
    with project.dashboard() as url, opened(browser, url + "#/runs/long") as page:
        page.evaluate(SHOWN, ".span-row")
        frames = [frame for _ in range(3) for frame in page.evaluate(SCROLL)]
    late, blank = (sum(each) / len(frames) for each in ((ms > 25 for ms, _ in frames), (gap for _, gap in frames)))
    verdict = _verdict(f"{late:.1%} late, {blank:.1%} with rows missing", "under 5%", max(late, blank) < 0.05)
    yield ["A frame, scrolling 10,000 steps at 90 rows a second", *_spread([ms for ms, _ in frames]), verdict]


def latency(browser: Browser, root: Path, runs: int) -> Iterator[Line]:
    project = Project(root / "latency")
    with project.dashboard() as url, opened(browser, url + "#/runs/logs?tab=activity") as page:
        run = project.run("logs", "logs", 20 * runs)
        page.evaluate(SHOWN, ".feed li")
        page.evaluate(WATCH_LOGS)
        project.finish(run)
        expect(page.locator(".feed")).to_contain_text("The run is completed")
        delays = page.evaluate("delays")
    slow = statistics.quantiles(delays, n=100, method="inclusive")[-1]
    verdict = _verdict(f"99% within {slow:.0f} ms", "250 ms", slow <= 250)
    yield ["From `log()` to the page", *_spread(delays), verdict]


@contextlib.contextmanager
def requesting(url: str, id: str) -> Iterator[None]:
    """Makes the requests of a page that follows a run, and draws nothing."""
    site, token = url.split("/?token=")
    over = threading.Event()

    def get(path: str) -> Any:
        return urlopen(Request(f"{site}/api/{path}", headers={"Authorization": f"Bearer {token}"}))

    def follow() -> None:
        with get(f"stream?run={id}") as stream:
            for line in itertools.takewhile(lambda _: not over.is_set(), stream):
                for path in (f"runs/{id}", f"runs/{id}/rows?start=end&count=20") if line.startswith(b"data") else ():
                    with contextlib.suppress(HTTPError), get(path) as answer:  # The run may not have begun.
                        answer.read()

    with ThreadPoolExecutor() as pool:
        following = pool.submit(follow)
        try:
            yield
        finally:
            over.set()
    following.result()


def viewers(browser: Browser, root: Path, runs: int) -> Iterator[Line]:
    """Pages draw on the run's own cores. Their requests alone show what the server and the journal cost it."""
    project, ids = Project(root / "viewers"), (f"run-{number}" for number in itertools.count())
    works = {"agents": "Four agents that stream, and their checks", "chain": "30,000 steps that do nothing"}
    with project.dashboard() as url:
        for flow, work in works.items():
            timings, shares = defaultdict(list), defaultdict(list)
            for audience, id in zip(AUDIENCES * runs, ids, strict=False):
                with contextlib.ExitStack() as stack:
                    run = project.run(flow, id)
                    for _ in range(5):
                        if audience == "five pages":
                            stack.enter_context(opened(browser, f"{url}#/runs/{id}")).evaluate(SHOWN, ".toolbar")
                        elif audience != "no viewer":
                            stack.enter_context(requesting(url, id))
                    before, seconds = _processor_seconds(), project.finish(run)
                    timings[audience].append(1000 * seconds)
                    for who, used in _processor_seconds().items():
                        shares[audience, who].append(max(0, used - before[who]) / seconds)
            yield [f"{work}: no viewer", *_spread(timings["no viewer"]), ""]
            for audience in AUDIENCES[1:]:
                slower = statistics.median(timings[audience]) / statistics.median(timings["no viewer"]) - 1
                cores = ", ".join(f"{who} {statistics.median(shares[audience, who]):.0%}" for who in before)
                verdict = _verdict(f"{slower:+.1%}", "under 5%", slower < 0.05)
                yield [f"{work}: {audience}", *_spread(timings[audience]), f"{verdict}. Of a core: {cores}"]


def _processor_seconds() -> dict[str, float]:
    used = {"server": 0.0, "browser": 0.0}
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if who := "server" if "ui" in process.cmdline() else "browser" if "chrom" in process.name() else "":
                used[who] += sum(process.cpu_times()[:2])
    return used


def _spread(ms: list[float]) -> Line:
    return [f"{statistics.median(ms):,.0f} ms", f"{min(ms):,.0f} to {max(ms):,.0f} ms", len(ms)]


def _verdict(measured: str, goal: str, met: bool) -> str:
    return f"{measured} ({goal}: {'met' if met else '**not met**'})"


def measure(options: Options) -> Pieces:
    require(program := shutil.which("chromium"), "It needs `chromium` on PATH.")
    parts, runs = ((scrolling, latency), 1) if options.quick else ((opening, scrolling, latency, viewers), 5)
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=OFFLINE)
        title = f"The dashboard, in Chromium {browser.version}, headless and with no GPU"
        lines = [line for part in parts for line in part(browser, Path(folder), runs)]
    yield tables.table(title, ["Work", "Median", "Range", "Readings", "Against the goal"], lines)
