import json

import pytest
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from check_metrics import load


def write_events(path, rows, started=1000.0, tick=1.0):
    """Each row is (step, {tag: value}), an Event, or a record's bytes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        writer = RecordWriter(file)
        writer.write(Event(wall_time=started, file_version="brain.Event:2").SerializeToString())
        for index, row in enumerate(rows, 1):
            if isinstance(row, tuple):
                for tag, value in row[1].items():
                    summary = Summary(value=[Summary.Value(tag=tag, simple_value=value)])
                    event = Event(wall_time=started + index * tick, step=row[0], summary=summary)
                    writer.write(event.SerializeToString())
            else:
                writer.write(row if isinstance(row, bytes) else row.SerializeToString())
    return path


def as_text(kind, rows):
    if kind == "jsonl":
        return "".join(json.dumps({"step": step, **values}) + "\n" for step, values in rows)
    if kind == "json":
        return json.dumps({"log_history": [{"step": step, **values} for step, values in rows]})
    if kind == "slime":
        return "".join(f"[12:00:00] model.py:9 - step {step}: {values}\n" for step, values in rows)
    if kind == "verl":
        return "".join(
            " - ".join([f"step:{step}", *(f"{k}:{v}" for k, v in values.items())]) + "\n"
            for step, values in rows
        )
    names = list(dict.fromkeys(name for _, values in rows for name in values))
    table = [[step, *(values.get(name, "") for name in names)] for step, values in rows]
    return "".join(",".join(map(str, cells)) + "\n" for cells in [["step", *names], *table])


@pytest.fixture(scope="session")
def events():
    return write_events


@pytest.fixture
def read(tmp_path):
    """Loads text or bytes as a file of the given name."""

    def read(name, content, **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load(path, **options)

    return read


@pytest.fixture(scope="session", params=["jsonl", "json", "csv", "verl", "slime", "tensorboard"])
def read_rows(request, tmp_path_factory):
    """Loads (step, {metric: value}) rows through each format in turn."""

    def read_rows(rows):
        path = tmp_path_factory.mktemp("rows") / f"log.{request.param}"
        if request.param == "tensorboard":
            return load(write_events(path, rows))
        path.write_text(as_text(request.param, rows))
        return load(path)

    return read_rows
