"""An MLflow tracking server or database, through its official client."""

import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from math import copysign, inf
from typing import Any
from urllib.parse import unquote, urlsplit

from check_metrics.errors import SourceError, did_you_mean
from check_metrics.readers.recorder import Recorder
from check_metrics.readers.services.mlflow_files import LoggedValue, record_points, tracked_run
from check_metrics.readers.services.tracked import TrackedRun, asked_in_turn, using_client

RUNS_PER_PAGE = 200
_RUN_ID = re.compile(r"[0-9a-f]{32}")
# By default the client reports its usage, and retries a dead server for several minutes.
_DEFAULTS = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3"}


def runs_at(path: str) -> Iterator[TrackedRun]:
    """`path` is RUN_ID, EXPERIMENT, or EXPERIMENT/RUN, by id or by name."""
    path = unquote(path)
    if not path or re.match(r"[^/]*:\d+(/|$)", path):
        raise SourceError(
            "Write mlflow://RUN_ID or mlflow://EXPERIMENT/RUN, and set MLFLOW_TRACKING_URI to the "
            "server's URL."
        )
    return asked_in_turn(_tracked_runs(path), partial(_asking, path))


def _tracked_runs(path: str) -> Iterator[TrackedRun]:
    import mlflow

    # The client would otherwise make an empty database in the current folder.
    if not mlflow.is_tracking_uri_set():
        raise SourceError(
            "Set MLFLOW_TRACKING_URI to the server's URL, or to sqlite:///mlflow.db. "
            "To read a file store, name the run's folder under mlruns."
        )
    client = mlflow.MlflowClient()
    yield from (_tracked(client, run) for run in _runs(client, path))


def _asking(path: str) -> AbstractContextManager[None]:
    remedy = "Check the address, MLFLOW_TRACKING_URI and your credentials."
    return using_client(_DEFAULTS, f"MLflow did not give mlflow://{path:.200}", remedy)


def _runs(client: Any, path: str) -> Iterator[Any]:
    parent, _, last = path.rpartition("/")
    if _RUN_ID.fullmatch(last):
        yield client.get_run(last)
    elif experiment := _experiment(client, path):
        yield from _runs_of(client, experiment)
    elif parent and (experiment := _experiment(client, parent)):
        runs = list(_runs_of(client, experiment))
        if not (named := [run for run in runs if run.info.run_name == last]):
            hint = did_you_mean(last, [run.info.run_name or "" for run in runs])
            raise SourceError(f"The MLflow experiment {parent!r} has no run {last!r:.200}.{hint}")
        yield from named
    else:
        known = [experiment.name for experiment in client.search_experiments()]
        hint = did_you_mean(parent or path, known) or " A run's id has 32 hexadecimal digits."
        raise SourceError(f"MLflow has no experiment {parent or path!r:.200}.{hint}")


def _experiment(client: Any, name: str) -> str | None:
    """Its id. On Databricks, names begin with a slash."""
    for spelling in (name, f"/{name}"):
        if found := client.get_experiment_by_name(spelling):
            return str(found.experiment_id)
    return str(client.get_experiment(name).experiment_id) if name.isdecimal() else None


def _runs_of(client: Any, experiment: str) -> Iterator[Any]:
    """Newest first, which is the server's own order."""
    page = client.search_runs([experiment], max_results=RUNS_PER_PAGE)
    yield from page
    while page.token:
        page = client.search_runs([experiment], max_results=RUNS_PER_PAGE, page_token=page.token)
        yield from page


def _tracked(client: Any, run: Any) -> TrackedRun:
    info, server, url = run.info, urlsplit(client.tracking_uri), None
    if server.scheme in ("http", "https"):
        # Without the user and password that the URI may hold.
        root = f"{server.scheme}://{server.netloc.rpartition('@')[2]}{server.path.rstrip('/')}"
        url = f"{root}/#/experiments/{info.experiment_id}/runs/{info.run_id}"
    return tracked_run(
        dict(info),
        run.data.tags,
        run.data.params,
        address=f"mlflow://{info.run_id}",
        url=url,
        log_into=partial(_log_into, client, run),
    )


def _log_into(client: Any, run: Any, recorder: Recorder) -> None:
    run_id, points = run.info.run_id, {}
    with _asking(run_id):
        for name in run.data.metrics:
            logged = client.get_metric_history(run_id, name)
            found = (LoggedValue(m.timestamp, m.step, name, _unclamped(m.value)) for m in logged)
            points[name] = sorted(found, key=lambda point: (point.time, point.step))
    record_points(points, recorder)


def _unclamped(value: float) -> float:
    """MLflow's databases keep an infinity as the largest float."""
    return copysign(inf, value) if abs(value) == sys.float_info.max else value
