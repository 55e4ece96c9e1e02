"""Time, memory and the model file against the number of labels: whole commands on 5,000 short synthetic texts.

python -m benchmarks.many_labels [LABELS ...] [--encoder NAME]
"""

import argparse
import tempfile
from pathlib import Path

import pandas

from benchmarks.asking_speed import write_tables
from benchmarks.speed import process

_ROWS = 5000
_QUESTIONS = 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("labels", nargs="*", type=int, default=[50, 500, 2000])
    parser.add_argument("--encoder", default="")
    options = parser.parse_args()
    first = 0.0
    for n_labels in options.labels:
        with tempfile.TemporaryDirectory() as name:
            truth = write_tables(Path(name), _ROWS, n_labels)
            folder = Path(name)
            sheet = folder / "sheet.csv"
            model = folder / "model.mlcll"
            flags = [folder / "texts.csv", "--id", "id", "--label-file", folder / "labels.csv"]
            flags += ["--encoder", options.encoder, "--answers", folder / "log.csv"]
            if options.encoder:  # fills the cache
                process("-m", "mlcll", "ask", *flags, "--count", 1, "--out", sheet)
            asking = process("-m", "mlcll", "ask", *flags, "--count", _QUESTIONS, "--out", sheet)
            asked = pandas.read_csv(sheet)
            asked["answer"] = [label in truth[row] for row, label in zip(asked.id, asked.label, strict=True)]
            asked.to_csv(sheet, index=False)
            fitting = process("-m", "mlcll", "fit", *flags, sheet, "--out", model)
            first = first or asking.seconds + fitting.seconds
            print(
                f"{n_labels} labels: sheet {asking.seconds:.1f} s and {asking.peak_gib:.2f} GiB,",
                f"fit {fitting.seconds:.1f} s and {fitting.peak_gib:.2f} GiB, ",
                f"file {model.stat().st_size / 1e6:.0f} MB;",
                f"time ratio {(asking.seconds + fitting.seconds) / first:.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
