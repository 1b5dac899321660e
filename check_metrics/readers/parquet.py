"""Parquet tables. They are read as CSV is, and a null is an empty cell."""

from pathlib import Path
from typing import Any

from check_metrics.errors import SourceError
from check_metrics.readers.recorder import Recorder
from check_metrics.readers.rows import (
    find_step_key,
    no_step_error,
    record_columns,
    refuse_several_runs,
)
from check_metrics.readers.text import MAX_WHOLE_FILE, NoMetricsError

MAX_CELLS = 50_000_000


def read(path: Path, recorder: Recorder) -> None:
    if not path.stat().st_size:
        return
    try:
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ImportError:
        raise NoMetricsError(
            f"Reading {path} takes pyarrow. Install convergence-harness[parquet]."
        ) from None
    try:
        with path.open("rb") as file:
            table = pq.ParquetFile(file)
            schema, indexes = table.schema_arrow, _range_indexes(table.schema_arrow)
            names = [*indexes, *schema.names]
            if (step_key := find_step_key(names, recorder.step_key)) is None:
                raise no_step_error(path, names, recorder.step_key)
            _require_within_limits(path, table.metadata)
            if len(set(names)) < len(names):
                raise SourceError(f"{path} has two columns of one name. Rename one.")
            columns: dict[str, Any] = dict(indexes)
            for field, column in zip(schema, table.read().columns, strict=True):
                if pa.types.is_decimal(field.type):
                    columns[field.name] = column.cast(pa.float64()).to_pylist()
                elif pa.types.is_temporal(field.type) or field.name.startswith("__index_level_"):
                    recorder.passed_over.add(field.name)
                else:
                    columns[field.name] = column.to_pylist()
    except (pa.ArrowException, ValueError) as error:
        raise SourceError(
            f"{path} cannot be read as Parquet: {str(error).rstrip('.'):.200}. A table is whole "
            "only once its writer has closed it."
        ) from None
    if step_key not in columns:
        raise no_step_error(path, list(columns), None)
    refuse_several_runs(path, columns, step_key)
    record_columns(path, range(1, len(columns[step_key]) + 1), columns, step_key, recorder)


def _range_indexes(schema: Any) -> dict[str, range]:
    """pandas saves an index of evenly spaced steps in the metadata, and not as a column."""
    return {
        str(index["name"]): range(index["start"], index["stop"], index["step"])
        for index in (schema.pandas_metadata or {}).get("index_columns", [])
        if isinstance(index, dict) and index["name"] is not None
    }


def _require_within_limits(path: Path, metadata: Any) -> None:
    size = sum(metadata.row_group(n).total_byte_size for n in range(metadata.num_row_groups))
    if size > MAX_WHOLE_FILE or metadata.num_rows * metadata.num_columns > MAX_CELLS:
        raise SourceError(
            f"{path} unpacks to over the limit of {MAX_WHOLE_FILE >> 20} MiB or {MAX_CELLS:,} "
            "cells. Write a history this large as JSON lines."
        )
