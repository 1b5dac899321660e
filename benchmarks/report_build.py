"""Times `converge report` on 300 recipes by 90 made-up nights, and its pages in Chromium.

    python benchmarks/report_build.py [--keep DIR]

The target is a build in under a minute. `--keep` saves making the store again on the next call.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from report_store import fill

from harness.runs.store import STORE_FILE, Store

TARGET_SECONDS = 60
CHROMIUM_FLAGS = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]


def time_build(home: Path) -> float:
    def cpu_seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    settings = {"CONVERGE_HOME": str(home), "CONVERGE_STORE": str(home / STORE_FILE)}
    command = [sys.executable, "-m", "harness", "report"]
    cpu, start = cpu_seconds(), time.perf_counter()
    subprocess.run(command, env=os.environ | settings, check=True, stdout=subprocess.DEVNULL)
    wall = time.perf_counter() - start
    sizes = [path.stat().st_size for path in (home / "report").rglob("*") if path.is_file()]
    print(f"build: {wall:.1f} s, {cpu_seconds() - cpu:.1f} s of CPU")
    print(f"site: {len(sizes):,} files, {sum(sizes) / 1e6:.0f} MB")
    return wall


def time_pages(site: Path, chromium: str) -> None:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)
        for path in (site / "index.html", site / "nights.html", min((site / "runs").iterdir())):
            page = browser.new_page()
            inspector = page.context.new_cdp_session(page)
            inspector.send("Performance.enable", {"timeDomain": "threadTicks"})
            start = time.perf_counter()
            page.goto(path.as_uri())
            if path.parent.name == "runs":
                page.wait_for_selector(".js-plotly-plot .legend")
            page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
            wall = time.perf_counter() - start
            metrics = inspector.send("Performance.getMetrics")["metrics"]
            cpu = next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")
            name = "a run's page" if path.parent.name == "runs" else path.name
            print(f"{name}: {path.stat().st_size / 1e3:.0f} kB, {wall:.2f} s, {cpu:.2f} s of CPU")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--keep", type=Path, metavar="DIR")
    parser.add_argument("--tiny", action="store_true", help="only show that the script runs")
    options = parser.parse_args()
    recipes, nights = (3, 5) if options.tiny else (300, 90)
    with tempfile.TemporaryDirectory() as scratch:
        home = (options.keep or Path(scratch)).resolve()
        if not (home / STORE_FILE).exists():
            fill(Store(home / STORE_FILE), recipes, nights)
        print(f"store: {len(Store(home / STORE_FILE).runs()):,} runs")
        wall = time_build(home)
        if chromium := shutil.which("chromium"):
            time_pages(home / "report", chromium)
    return int(not options.tiny and wall >= TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
