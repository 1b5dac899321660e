"""Runs a plan's job, on a machine that has the plan's folder and no access to the store."""

import glob
import os
import secrets
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

from check_metrics.verdict import Status, worst
from harness.ci.nightly.comparing import run_comparison
from harness.ci.nightly.plan import (
    COMPARISON_TEST,
    SNAPSHOT_FILE,
    VERIFICATION_TEST,
    Entry,
    Job,
    NightlyError,
    Plan,
    write_file,
)
from harness.ci.nightly.upload_folder import copy_for_upload
from harness.ci.nightly.uploads import REPORT_FILE, Report
from harness.ci.nightly.verifying import run_verification
from harness.execution.events import Listener, Notice, ignore
from harness.execution.session import NIGHT_VARIABLE
from harness.judge.verdicts import PlainStanding, overall_status
from harness.launchers.signals import run_tied
from harness.recipe.project import Project
from harness.runs.folder import find_folders, read_folder
from harness.runs.masking import secrets_of
from harness.runs.store import STORE_FILE
from harness.secrets import Secrets
from harness.tools.doctor import examine
from harness.tools.prune.leftovers import remove_all_leftovers

MAX_MESSAGE = 2000


def run_job(
    plan: Plan,
    job: Job,
    plan_folder: Path,
    results: Path,
    project: Project,
    listener: Listener = ignore,
    upload: Path | None = None,
) -> Status:
    """The status is this job's own view. Collecting gives the one that counts.

    `upload` is given a copy of what may leave this machine.
    """
    entries = [plan.entries[number] for number in job.entries]
    if any(entry.tests for entry in entries) and find_spec("pytest") is None:
        raise NightlyError("Suite tests need pytest, which the `github` extra has. Install it.")
    site = project.site.model_copy(update={"launcher": job.launcher or project.site.launcher})
    # Whether a quarantined recipe gates depends on the plan's others, whichever job runs them.
    standings = [_standing(entry, "pass", project) for entry in plan.entries]
    for entry in entries:
        obstacle: str | None = None
        hidden = secrets_of(project.catalog.one(entry.recipe).outline)
        for index, test in enumerate([*entry.test_ids, *entry.short_tests]):
            home = results.resolve() / (plan.folder_prefix(entry) + secrets.token_hex(4))
            # Written first, so that a job which is killed still says what it was running.
            report = Report(test=test, outcome="cut short")
            _leave(report, home, upload, hidden)
            if (plan_folder / SNAPSHOT_FILE).exists():
                shutil.copyfile(plan_folder / SNAPSHOT_FILE, home / STORE_FILE)
            here = project.with_store(home / STORE_FILE)
            here.home, here.site = home, site
            if index == 0 and (obstacle := _what_the_doctor_finds(entry, here)):
                listener(Notice(f"{entry.recipe} cannot start. {obstacle}", "warning"))
            try:
                if obstacle:
                    report = Report(test=test, outcome="not started", message=obstacle)
                elif test == COMPARISON_TEST:
                    report = run_comparison(plan, entry, here, listener)
                elif test == VERIFICATION_TEST:
                    report = run_verification(plan, entry, here, listener)
                else:
                    report = (_run_test if entry.tests else _run_recipe)(plan, entry, test, here)
            finally:
                _leave(report, home, upload, hidden)
            remove_all_leftovers(home)  # Each test has a new home, so none would be used again.
            standings.append(_standing(entry, _status(report, home), project))
    return overall_status(standings)


def _leave(report: Report, home: Path, upload: Path | None, hidden: Secrets) -> None:
    write_file(home / REPORT_FILE, report.model_dump_json())
    if upload:
        copy_for_upload(home, upload, hidden)


def _what_the_doctor_finds(entry: Entry, project: Project) -> str | None:
    """A run can start without its baseline, and is then still worth its other checks."""
    diagnoses = examine(project, [project.catalog.one(entry.recipe)])
    stopping = (d for d in diagnoses if d.status == "problem")
    found = " ".join(d.message for d in stopping if d.subject not in ("baseline", "store"))
    return found[:MAX_MESSAGE] or None


def _standing(entry: Entry, status: Status, project: Project) -> PlainStanding:
    held = project.catalog.one(entry.recipe).outline.quarantine_in_force()
    return PlainStanding(status, str(held) if held else None)


def _run_recipe(plan: Plan, entry: Entry, test: str, project: Project) -> Report:
    options = ["--trigger", plan.trigger, "--launcher", project.site.launcher]
    options += [] if entry.may_rerun else ["--max-reruns=0"]
    words = ["harness", "run", *options, "--", glob.escape(entry.recipe)]
    if code := _python(words, _settings(plan, project.home), project):
        return Report(test=test, outcome="failed", message=f"converge run exited with {code}.")
    return Report(test=test, outcome="passed")


def _run_test(plan: Plan, entry: Entry, test: str, project: Project) -> Report:
    home = project.home
    junit = home / "pytest.xml"
    node = f"{test}[{entry.recipe.encode('unicode_escape').decode()}]"  # as pytest writes ids
    options = ["--fail-on-skip", f"--recipe-trigger={plan.trigger}", f"--junitxml={junit}"]
    options += [f"--recipe-launcher={project.site.launcher}"]
    options += [] if entry.may_rerun else ["--recipe-max-reruns=0"]
    code = _python(["pytest", node, "--capture=no", *options], _settings(plan, home), project)
    try:
        cases = list(ElementTree.parse(junit).iter("testcase"))
    except (OSError, ElementTree.ParseError):
        cases = []
    for found in (element for case in cases for element in case):
        if found.tag in ("failure", "error", "skipped"):
            hidden = secrets_of(project.catalog.one(entry.recipe).outline)
            message = hidden.mask(found.get("message") or "")[:MAX_MESSAGE]
            # A recipe in quarantine reports its failure as an expected one.
            failed = found.tag == "failure" or found.get("type") == "pytest.xfail"
            return Report(test=test, outcome="failed" if failed else "skipped", message=message)
    if code or not cases:
        message = f"pytest did not run it, and exited with {code}."
        return Report(test=test, outcome="skipped", message=message)
    return Report(test=test, outcome="passed")


def _settings(plan: Plan, home: Path) -> dict[str, str]:
    store = str(home / STORE_FILE)
    return {"CONVERGE_HOME": str(home), "CONVERGE_STORE": store, NIGHT_VARIABLE: plan.id}


def _python(words: list[str], settings: dict[str, str], project: Project) -> int:
    return run_tied([sys.executable, "-m", *words], project.root, os.environ | settings)


def _status(report: Report, home: Path) -> Status:
    if report.comparison is not None:
        return report.comparison.status
    if report.verification is not None:
        return report.verification.status
    if report.outcome == "passed":
        return "pass"
    status = worst(read_folder(folder)[0].status for folder in find_folders(home))
    if status != "pass":
        return status
    return "fail" if report.outcome == "failed" else "incomplete"
