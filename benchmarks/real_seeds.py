"""Reads curves that differ only by seed, for the benchmarks that draw nights from them.

A file is a CSV, which may be gzipped, with the columns config,run,metric,step,value. None is
bundled: docs/how/figures.md names the public repositories whose logs were put in this form.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

COLUMNS = ["config", "run", "metric", "step", "value"]


def existing_path(text: str) -> Path:
    """For argparse."""
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"there is no {text}. Give a CSV with {COLUMNS}.")
    return Path(text)


def curves_in(path: Path) -> list[tuple[str, np.ndarray]]:
    """For each config and metric, the metric's name and its values as runs by steps."""
    return [
        (metric, rows.pivot_table("value", "run", "step").dropna(axis=1).to_numpy())
        for (_, metric), rows in pd.read_csv(path, usecols=COLUMNS).groupby(["config", "metric"])
    ]


def made_up_curves(runs: int = 10, steps: int = 50) -> list[tuple[str, np.ndarray]]:
    """A reward that climbs, with noise in each step and between seeds."""
    rng = np.random.default_rng(0)
    climb = 0.9 - 0.6 * np.exp(-4 * np.arange(steps) / steps)
    return [("reward", climb + rng.normal(0, 0.02, (runs, steps)) + rng.normal(0, 0.01, (runs, 1)))]
