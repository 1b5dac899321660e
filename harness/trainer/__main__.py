"""`python -m harness.trainer CONFIG.json`. Exits 2 on a bad config and 1 on a failed run."""

import argparse
import logging
import signal
import sys
from pathlib import Path

from check_metrics.errors import ConvergeError
from harness.trainer.config import read_config
from harness.trainer.errors import ConfigError
from harness.trainer.process import lasting_imports
from harness.trainer.requirements import missing_requirement


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m harness.trainer", description="Train by GRPO.")
    parser.add_argument(
        "config", type=Path, help="a JSON file; docs/reference/keys.md lists its keys"
    )
    path = parser.parse_args(argv).config
    try:
        config = read_config(path)
        if missing := missing_requirement(config):
            raise ConfigError(missing)
        with lasting_imports():  # seconds, so only once the config is known to be good
            from harness.trainer.loop import train
        train(config)
    except ConvergeError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


if __name__ == "__main__":
    logging.basicConfig(format="%(levelname)s %(message)s")
    logging.getLogger("harness.trainer").setLevel(logging.INFO)
    # Unwind on SIGTERM as on Ctrl-C, so that Ray and SGLang are shut down.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.exit(main())
