"""Remakes the README's picture of the morning page, from made-up nights: `make picture`."""

import argparse
import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright
from report_build import CHROMIUM_FLAGS
from report_store import fill

from harness.reports.pages import write_report
from harness.runs.store import STORE_FILE, Store

PICTURE = Path(__file__).parents[1] / "docs/images/report.png"
SIDE_BY_SIDE = """\
<body style="margin: 0; display: flex; gap: 2px; background: #888">
<iframe src="index.html" style="border: 0; flex: 1; height: 100vh"></iframe>
<iframe src="{run}" style="border: 0; flex: 1; height: 100vh"></iframe>
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--tiny", action="store_true", help="draw it, and keep the old picture")
    is_tiny = parser.parse_args().tiny
    if (chromium := shutil.which("chromium")) is None and is_tiny:
        print("Skipped: it needs chromium.")
        return
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        store, site = Store(Path(scratch, STORE_FILE)), Path(scratch, "site")
        fill(store, recipes=15, nights=10 if is_tiny else 45)
        write_report(store, site, 45)
        browser = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)
        page = browser.new_page(viewport={"width": 1500, "height": 860})
        page.goto((site / "index.html").as_uri())
        run = page.locator("#new li a").first.get_attribute("href")
        (site / "both.html").write_text(SIDE_BY_SIDE.format(run=run))
        page.goto((site / "both.html").as_uri())
        page.frames[2].wait_for_selector(".js-plotly-plot .legend")
        page.screenshot(path=None if is_tiny else PICTURE)


if __name__ == "__main__":
    main()
