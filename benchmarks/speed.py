"""Every figure in docs/speed.md, each beside its baseline: python -m benchmarks.speed [PART ...]

Needs Linux, and yeast and delicious in $MLCLL_DATA.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from mlcll.core.errors import require_choice

_ROOT = Path(__file__).resolve().parent.parent
_SIZES = (100_000, 1_000_000)


def _process(*arguments: object) -> tuple[str, float, float]:
    """A Python process's output, seconds and peak GiB."""
    started = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)], cwd=_ROOT, stdout=subprocess.PIPE, text=True
    ) as child:
        output = child.stdout.read() if child.stdout else ""
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f"{arguments} failed")
    return output, time.perf_counter() - started, usage.ru_maxrss / 2**20


def _grid(name: str, baseline_epochs: int, rounds: int, with_auto: bool, folder: str) -> None:
    code = f"from benchmarks.grid import compare_grid; compare_grid({name!r}, {baseline_epochs}, {rounds}, {with_auto})"
    print(_process("-c", code)[0], end="")


def _whole_process(folder: str) -> None:
    _, ours, _ = _process("train.py", "dataset=yeast", "loss=gdf", "trainer=cpu", f"output_dir={folder}")
    _, theirs, _ = _process("benchmarks/ordinary.py", Path(os.environ["MLCLL_DATA"], "yeast/yeast.arff").resolve(), 14)
    print(
        f"whole process on yeast: train.py (60 models) {ours:.1f} s, ordinary (3) {theirs:.1f} s; "
        f"ratio {ours / theirs:.2f}"
    )


def _scaling(task: str, folder: str) -> None:
    small, large = (json.loads(_process("-m", "benchmarks.scale", task, rows, folder)[0]) for rows in _SIZES)
    print(f"{task} from {_SIZES[0]:,} to {_SIZES[1]:,} rows:")
    for key, unit in (("seconds", "s"), ("own_gib", "GiB beyond imports")):
        print(f"  {small[key]:.2f} to {large[key]:.2f} {unit}; ratio {large[key] / small[key]:.1f}")
    if task == "auto":
        print(f"  peak {large['peak_gib']:.2f} GiB, the data included")
        print(f"  average precision {small['average_precision']:.3f} to {large['average_precision']:.3f}")


def _half(folder: str) -> None:
    settings = "dataset=delicious", "annotation=half", "epochs=2", "trainer=cpu", f"output_dir={folder}"
    print(f"half on delicious, ten folds, three rates, two epochs: peak {_process('train.py', *settings)[2]:.2f} GiB")


PARTS: dict[str, Callable[[str], None]] = {
    "yeast": partial(_grid, "yeast", 100, 3, False),
    "delicious": partial(_grid, "delicious", 20, 1, True),
    "process": _whole_process,
    **{task: partial(_scaling, task) for task in ("gdf", "read_csv", "read_libsvm", "predict", "auto")},
    "half": _half,
}


def main(names: list[str]) -> None:
    for name in names:
        require_choice("part", name, PARTS)
    for name in names or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name](folder)
        sys.stdout.flush()


if __name__ == "__main__":
    main(sys.argv[1:])
