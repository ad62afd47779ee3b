"""`histocl learn` while other work fills the cores: with its default threads, and with one.

The third rival lets idle threads spin, as torch does by itself. The bags are synthetic.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from made_bags import write_cohort
from timing import side_by_side

from histocl.base.process import usable_cores

RIVALS = {
    "one thread": {"OMP_NUM_THREADS": "1"},
    "the default": {},
    "spinning threads": {"GOMP_SPINCOUNT": "300000"},  # GNU OpenMP's own default
}


def learn(table: Path, method: str, variables: dict[str, str]) -> None:
    bare = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    with tempfile.TemporaryDirectory() as scratch:
        words = "learn", Path(scratch, "model"), table, "--method", method, "--no-report"
        command = [sys.executable, "-m", "histocl", *words]
        subprocess.run(command, env=bare | variables, capture_output=True, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", default="panel")
    parser.add_argument("--busy", type=int, default=usable_cores(), help="loops to run beside it")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as loops:
        table = write_cohort(Path(scratch), slides=200, tiles=64, width=512)
        for _ in range(args.busy):
            loop = loops.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            loops.callback(loop.kill)
        runs = {name: partial(learn, table, args.method, given) for name, given in RIVALS.items()}
        seconds = side_by_side(runs, args.rounds)
    for name, taken in seconds.items():
        print(f"{name}: {taken:.1f} s, {taken / seconds['one thread']:.2f} times one thread")


if __name__ == "__main__":
    main()
