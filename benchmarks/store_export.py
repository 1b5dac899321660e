"""The CPU time and peak memory of `converge history --json` on a whole store.

python benchmarks/report_store.py big.sqlite    # 27,000 runs
python benchmarks/store_export.py big.sqlite
"""

import os
import subprocess
import sys
from pathlib import Path


def main() -> None:
    env = os.environ | {"CONVERGE_STORE": str(Path(sys.argv[1]).resolve())}
    for option in ("--json", "--csv"):
        command = [sys.executable, "-m", "harness", "history", option]
        child = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL)
        _, status, used = os.wait4(child.pid, 0)
        if status:
            sys.exit(f"history {option} failed.")
        seconds = used.ru_utime + used.ru_stime
        print(f"history {option:6} {seconds:5.1f} s of CPU, {used.ru_maxrss / 1024:5.0f} MiB")


if __name__ == "__main__":
    main()
