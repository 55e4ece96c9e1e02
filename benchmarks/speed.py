"""Every figure in docs/speed.md, each beside its baseline: python -m benchmarks.speed [PART ...]

Needs Linux, an idle machine, and yeast, delicious and Reuters in $MLCLL_DATA.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from mlcll.core.errors import require_choice

_ROOT = Path(__file__).resolve().parent.parent
_SMALL = 100_000
_LARGE = 1_000_000
_FITS_A_LOSS = 30  # three learning rates on ten folds; the models that select among them are not counted
_NEIGHBOUR = "import numpy as np\na = np.ones((1000, 1000))\nprint(flush=True)\nwhile True: a @ a"


class Run(NamedTuple):
    output: str
    seconds: float
    peak_gib: float


def process(*arguments: object, **variables: str) -> Run:
    """Run Python with these arguments, and return its output, wall-clock time and peak memory."""
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(_ROOT)} | variables
    with tempfile.TemporaryFile("w+") as errors, tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        with subprocess.Popen(command, cwd=_ROOT, env=environment, stdout=output, stderr=errors) as child:
            _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if status:
            raise RuntimeError(f"{arguments} failed:\n{errors.read()}")
        return Run(output.read(), seconds, usage.ru_maxrss / 2**20)


def _figures(*arguments: object) -> dict[str, Any]:
    return json.loads(process(*arguments).output)


@contextmanager
def _busy_neighbour() -> Iterator[None]:
    environment = os.environ | {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}
    with subprocess.Popen([sys.executable, "-c", _NEIGHBOUR], env=environment, stdout=subprocess.PIPE) as neighbour:
        try:
            assert neighbour.stdout and neighbour.stdout.readline()
            yield
        finally:
            neighbour.kill()


@dataclass
class Parts:
    """Each public method is a part."""

    folder: Path

    def _fresh_output(self) -> str:
        return f"output_dir={tempfile.mkdtemp(dir=self.folder)}"

    def _table(self, kind: str, n_rows: int) -> Path:
        path = self.folder / f"{n_rows}.{kind}"
        if not path.exists():
            process("-m", "benchmarks.tables", kind, n_rows, path)
        return path

    def _task(self, kind: str, n_rows: int) -> dict[str, float]:
        table = self._table("auto" if kind == "answers" else kind, n_rows)
        return _figures(_ROOT / "benchmarks/scale.py", kind, table)

    def _commands(self, name: str, rounds: int, first_run: bool) -> None:
        kernel = _figures("-m", "benchmarks.grid", "kernel", name, rounds)  # first: it fills the caches
        print(f"{name}: 120 models in the stack {kernel['stack']:.2f} s, bare products {kernel['bare']:.2f} s;", end="")
        print(f" ratio {kernel['stack'] / kernel['bare']:.2f}")
        by_threads = _figures("-m", "benchmarks.grid", "ordinary", name, rounds)
        print(f"{name}: one ordinary fit", ", ".join(f"{s:.2f} s on {n} threads" for n, s in by_threads.items()))

        def compare(title: str, fits: int, rounds: int, *command: str, **variables: str) -> None:
            ours = median(process(*command, self._fresh_output(), **variables).seconds for _ in range(rounds))
            theirs = fits * min(by_threads.values())
            print(
                f"{name}: {title} {ours:.1f} s, {fits} ordinary fits {theirs:.0f} s; {theirs / ours:.1f} times faster"
            )

        sweep = "sweep.py", f"datasets=[{name}]", "methods=[bce,mae,gdf,luw]", "seeds=[0]"
        compare("sweep.py", 4 * _FITS_A_LOSS, rounds, *sweep)
        compare("train.py", _FITS_A_LOSS, 1, "train.py", f"dataset={name}", "loss=gdf")
        if first_run:
            compare("sweep.py, compiling", 4 * _FITS_A_LOSS, 1, *sweep, NUMBA_CACHE_DIR=str(self.folder / "numba"))

    def yeast(self) -> None:
        self._commands("yeast", 3, first_run=True)

    def delicious(self) -> None:
        self._commands("delicious", 1, first_run=False)

    def gpu(self) -> None:
        """Time digits, which needs no download, and the paper's datasets if $MLCLL_DATA is set."""
        names = ["digits", "yeast", "delicious"] if os.environ.get("MLCLL_DATA") else ["digits"]
        for name in names:
            times = _figures("-m", "benchmarks.grid", "gpu", name, 1)
            ours = times["stack"]
            theirs = 4 * _FITS_A_LOSS * times["ordinary"]
            print(
                f"{name} on the GPU: 120 models {ours:.1f} s, ordinary fits {theirs:.0f} s; {theirs / ours:.1f} times"
            )

    def busy(self) -> None:
        stories = self._table("reuters", _LARGE)
        process("train.py", "epochs=1", self._fresh_output())  # fills the caches
        fit = "-m", "mlcll", "fit", stories, "--not-labels", "topics", "--out", self.folder / "stories.mlcll"
        commands = {
            "train.py": lambda: process("train.py", self._fresh_output()),
            "train.py method=auto": lambda: process("train.py", "method=auto", self._fresh_output()),
            "mlcll fit on Reuters": lambda: process(*fit),
        }
        for title, command in commands.items():
            quiet = command().seconds
            with _busy_neighbour():
                busy = command().seconds
            print(f"{title}: {quiet:.1f} s alone, {busy:.1f} s beside a busy process; ratio {busy / quiet:.2f}")

    def predict(self) -> None:
        few = self._table("csv", 2000)
        rows = self._table("csv", _LARGE)
        model = self.folder / "tickets.mlcll"
        reading = self._task("csv", _LARGE)["seconds"]
        process("-m", "mlcll", "fit", few, "--not-labels", "not_about", "--out", model)
        run = process("-m", "mlcll", "predict", model, rows, "--out", self.folder / "tags.csv")
        print(f"predict: {_LARGE:,} rows {run.seconds:.1f} s, peak {run.peak_gib:.2f} GiB;", end="")
        print(f" reading them {reading:.1f} s; ratio {run.seconds / reading:.2f}")

    def scale(self) -> None:
        for kind in ("gdf", "csv", "libsvm", "auto"):
            small = self._task(kind, _SMALL)
            large = self._task(kind, _LARGE)
            for key in small:
                print(f"{kind}, {_SMALL:,} to {_LARGE:,} rows: {key} {small[key]:.3f} to {large[key]:.3f};", end="")
                print(f" ratio {large[key] / small[key]:.1f}")
        for key, figure in self._task("answers", _LARGE).items():
            print(f"auto on {_LARGE:,} answers: {key} {figure:.3f}; ratio to as many marks {figure / large[key]:.2f}")

    def half(self) -> None:
        run = process("train.py", "dataset=delicious", "annotation=half", "epochs=2", self._fresh_output())
        print(f"half on delicious, ten folds, three rates, two epochs: peak {run.peak_gib:.2f} GiB")


def main() -> None:
    names = [name for name, value in vars(Parts).items() if callable(value) and not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=[name for name in names if name != "gpu"], metavar="PART", help=", ".join(names)
    )
    options = parser.parse_args()
    for name in options.parts:
        require_choice("part", name, names)
    with tempfile.TemporaryDirectory() as folder:
        for name in options.parts:
            getattr(Parts(Path(folder)), name)()
            sys.stdout.flush()


if __name__ == "__main__":
    main()
