import math
import os
import signal
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa
from alembic import command, config
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from check_metrics import CheckResult, History
from harness.recipe.project import Project
from harness.runs.changes import what_changed
from harness.runs.record import RunRecord
from harness.runs.store import Night, Notice, Store, StoreError, open_store, runs, schema
from harness.runs.store.listing import history_rows

HISTORY = History({"reward": {1: 0.5, 2: math.nan}, "score": 1})


def record(number, **changes):
    fields = {
        "id": f"{number:08x}" * 4,
        "recipe": "it's; mine",
        "status": "pass",
        "checks": [CheckResult('data["score"] > 0', "pass", 1.0, 1.0)],
        "problems": [],
        "notes": [],
        "false_alarm": None,
        "seed": number,
        "overrides": [],
        "reproduce": "converge run mine",
        "run_dir": "runs/1",
        "whole": True,
        "attempt": 0,
        "judged_with": [],
        "fingerprint": "f",
        "trigger": "nightly",
        "hardware": "cpu",
        "commit": "c" * 40,
        "branch": "main",
        "edits": None,
        "started": datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=number),
        "seconds": 1.5,
        "gpu_hours": 0.25,
        "log_tail": ["a NUL \0 and an é"],
        "packages": {"torch": "2.13.0"},
    }
    return RunRecord(**fields | changes)


def in_child(action):
    """Starts a process that runs the named function of this file."""
    code = f"import runpy; runpy.run_path({__file__!r})[{action[0]!r}](*{action[1:]!r})"
    return subprocess.Popen([sys.executable, "-c", code])


def write_from_sixteen_processes(url):
    children = []
    for writer in range(16):
        if not (child := os.fork()):
            status = 1
            try:
                for number in range(writer * 5, writer * 5 + 5):
                    Store(url).save(record(number), HISTORY)
                status = 0
            finally:
                os._exit(status)
        children.append(child)
    sys.exit(any([os.waitpid(child, 0)[1] for child in children]))  # noqa: C419


def die_at(url, statement):
    @sa.event.listens_for(sa.Engine, "before_cursor_execute")
    def kill(connection, cursor, text, *_):
        if statement in text:
            os.kill(os.getpid(), signal.SIGKILL)

    Store(url).save(record(1), HISTORY)


def test_a_run_comes_back_whole(url):
    Store(url).save(record(1), HISTORY)
    store = Store(url)
    (listed,) = store.runs("it's; mine")
    assert (listed.started, listed.gpu_hours) == (record(1).started, 0.25)
    assert store.records([listed.id]) == [record(1)]
    assert store.history(listed.id).to_dict() == HISTORY.to_dict()


def test_listings_filter_and_come_newest_first(url):
    store = Store(url)
    store.save_all(
        (record(n, trigger="pr" if n == 3 else "nightly"), HISTORY) for n in (2, 4, 3, 1)
    )
    assert [run.seed for run in store.runs(trigger="nightly", limit=2)] == [4, 2]
    assert [run.seed for run in store.runs(since=record(3).started)] == [4, 3]


def test_saving_again_updates_the_verdict_and_keeps_the_distrust(url):
    store = Store(url)
    store.save(record(1, status="suspect"), HISTORY)
    store.set_distrust(store.full_id("00000001"), "bad node")
    store.save(record(1, status="fail"), HISTORY)
    assert [(run.status, run.distrusted) for run in store.runs()] == [("fail", "bad node")]


def test_sixteen_writers_on_an_empty_database_lose_nothing(url):
    assert in_child(("write_from_sixteen_processes", url)).wait(200) == 0
    ids = [run.id for run in Store(url).runs()]
    assert sorted(found.seed for found in Store(url).records(ids)) == list(range(80))


@pytest.mark.parametrize("statement", ["CREATE TABLE details", "INSERT INTO details"])
def test_a_killed_writer_leaves_no_half_record(url, statement):
    assert in_child(("die_at", url, statement)).wait(200) == -signal.SIGKILL
    Store(url).save(record(2), HISTORY)
    assert [run.seed for run in Store(url).runs()] == [2]


def test_the_migrations_build_the_schema(url):
    Store(url).save(record(1), HISTORY)
    with sa.create_engine(url, poolclass=sa.NullPool).connect() as connection:
        context = MigrationContext.configure(
            connection, opts={"version_table": schema.VERSION_TABLE}
        )
        assert compare_metadata(context, schema.metadata) == []
        assert context.get_current_revision() == schema.REVISION


def test_a_store_from_a_later_release_is_left_alone(url):
    Store(url).save(record(1), HISTORY)
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        connection.exec_driver_sql(f"UPDATE {schema.VERSION_TABLE} SET version_num = '9999'")
    with pytest.raises(StoreError, match="Upgrade"):
        Store(url).save(record(2), HISTORY)


def test_when_the_store_is_down_the_verdict_stands_and_loads_later(user, url):
    user.recipe()
    down = f"postgresql://me:hunter2@/runs?host={user.root}"
    done = user.converge("run", CONVERGE_STORE=down)
    assert "converge store load" in done.stderr
    assert "hunter2" not in done.stderr
    for _ in range(2):
        user.converge("store", "load", CONVERGE_STORE=url)
    (stored,) = user.json("history", "mine", "--metrics", CONVERGE_STORE=url)
    assert (stored["status"], len(stored["metrics"]["reward"])) == ("pass", 20)
    assert "pydantic" in stored["packages"]


def test_a_store_of_the_first_release_is_migrated_whole(url):
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        settings = config.Config()
        settings.set_main_option("script_location", "harness.runs.store:migrations")
        settings.attributes["connection"] = connection
        command.upgrade(settings, "0001")
        # Today's writer fills columns that the first release lacked.
        later = ("night", "origin", "untracked", "committed", "blame")
        for column in later:
            connection.execute(sa.text(f"ALTER TABLE runs ADD COLUMN {column} TEXT"))
        runs._save(connection, record(1), HISTORY)
        runs._save(connection, record(2, log_tail=["https://me:hunter2@host"]), HISTORY)
        notes = ["Back-filled from old/3, and judged by today's recipe."]
        runs._save(connection, record(3, notes=notes), HISTORY)
        notes += ["Its date is when its files last changed."]
        low = CheckResult('not_below_baseline(data["reward"])', "fail")
        runs._save(connection, record(4, notes=notes, status="fail", checks=[low]), HISTORY)
        for column in later:
            connection.execute(sa.text(f"ALTER TABLE runs DROP COLUMN {column}"))
    store = Store(url)
    assert [(run.origin, run.blame) for run in store.runs(limit=3)] == [
        ("undated", "baseline"),
        ("backfilled", None),
        (None, None),
    ]
    plain, leaky = store.records([record(1).id, record(2).id])
    assert (plain, leaky.log_tail) == (record(1), ["https://me:REDACTED@host"])
    first, second = (Notice(run.id, "github", run.recipe, 7) for run in (plain, leaky))
    store.update_notices([first], [])
    store.update_notices([second], [first])
    assert store.notices() == [second]


def test_a_night_is_stored_once(url):
    night = Night("n", "nightly", record(1).started, "main", None, {"a": "h100", "b": None})
    for started in (record(1).started, record(2).started):
        Store(url).save_night(replace(night, started=started))
    assert Store(url).nights() == [night]


def test_a_lease_has_one_holder_until_it_ends_or_expires(url):
    store, hour = Store(url), timedelta(hours=1)
    assert store.take_lease("notify", "killed", -hour)
    assert store.take_lease("notify", "first", hour)
    store.end_lease("notify", "killed")
    assert not store.take_lease("notify", "second", hour)
    store.end_lease("notify", "first")
    assert store.take_lease("notify", "second", hour)


def test_deleting_runs_leaves_the_others_whole(url):
    store = Store(url)
    store.save_all((record(n, packages={"torch": str(n // 2)}), HISTORY) for n in range(4))
    store.delete(record(n).id for n in range(3))
    (left,) = store.records(run.id for run in store.runs())
    assert (left.seed, left.packages) == (3, {"torch": "1"})


def test_history_filters_by_status_and_says_what_changed_since_green(user):
    old, new = ({"python": "3.11.7", "torch": version} for version in ("2.9", "3.0"))
    project = Project(user.root)
    open_store(project).save_all(
        (record(n, recipe="mine", status=status, packages=packages), HISTORY)
        for n, (status, packages) in enumerate([("pass", old), ("suspect", new), ("fail", new)])
    )
    assert [row["seed"] for row in history_rows(project, "mine", status="fail")] == [2]
    assert [run["seed"] for run in user.json("history", "--status", "fail,suspect")] == [2, 1]
    assert "same commit; torch 2.9 → 3.0." in user.converge("history", "mine").stdout
    with pytest.raises(StoreError, match="Did you mean 'fail'"):
        history_rows(project, status="fial")


def test_the_trainers_packages_are_not_compared_with_the_harnesss():
    harnesss, trainers = record(1), record(2, packages={"python": "3.12.1"})
    assert what_changed(harnesss, trainers).packages is None
    assert what_changed(trainers, trainers).packages == []
