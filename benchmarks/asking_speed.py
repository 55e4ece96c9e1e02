"""How soon does the first question come, and how soon is a screen acknowledged while encoding and refits run?

python -m benchmarks.asking_speed [--rows 100000] [--labels 50] [--answers 600] [--encoder NAME]

Starts `mlcll ask --serve` with an empty cache, answers over HTTP, and starts it again. The texts are random draws of
common words. They are short, and so quick to encode.
"""

import argparse
import gzip
import http.client
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.tasks import ENCODER
from mlcll.core.files import write_csv

_VOCABULARY = 3000
_WORDS_A_LABEL = 6
_OTHER_WORDS = 3
_PAUSE = 0.1  # seconds between screens: faster than anyone reads, so that a refit is always due
_LIMIT = 0.1  # seconds within which a screen should be acknowledged


def write_tables(folder: Path, n_rows: int, n_labels: int) -> list[set[str]]:
    """Write texts.csv and labels.csv, and return each row's labels.

    A row has one or two labels. Its text has two words for each of them, and three other words.
    """
    rng = np.random.default_rng(0)
    with gzip.open(Path(os.environ["MLCLL_DATA"], "reuters/reuters.csv.gz"), "rt", encoding="utf-8") as file:
        counts = Counter(re.findall(r"\b[a-z]{4,}\b", file.read()))
    words = rng.permutation([word for word, _ in counts.most_common(max(_VOCABULARY, n_labels * _WORDS_A_LABEL))])
    words_by_label = words[: n_labels * _WORDS_A_LABEL].reshape(n_labels, -1)
    labels_by_row = [rng.choice(n_labels, rng.integers(1, 3), replace=False) for _ in range(n_rows)]
    texts = []
    for labels in labels_by_row:
        other_words = rng.choice(words, _OTHER_WORDS)
        label_words = rng.permuted(words_by_label[labels], axis=1)[:, :2].ravel()
        texts.append(" ".join(rng.permutation([*other_words, *label_words])))
    write_csv(folder / "texts.csv", [("id", "text"), *enumerate(texts)])
    described = [(f"topic{label}", " ".join(words_by_label[label, :3])) for label in range(n_labels)]
    write_csv(folder / "labels.csv", [("label", "description"), *described])
    return [{f"topic{label}" for label in labels} for labels in labels_by_row]


@contextmanager
def _server(folder: Path, encoder: str, times: list[tuple[float, float]]) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Start the server, and yield a function that sends it requests, with the first question.

    The wall-clock and CPU seconds until that question are appended to `times`.
    """
    flags = ["--id", "id", "--label-file", folder / "labels.csv", "--answers", folder / "log.csv", "--encoder", encoder]
    command = [sys.executable, "-m", "mlcll", "ask", folder / "texts.csv", *flags, "--serve", "--port", "0"]
    environment = os.environ | {"MLCLL_CACHE": str(folder / "cache")}
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            assert process.stdout is not None
            ((port, secret),) = re.findall(r"127\.0\.0\.1:(\d+)/(\w+)/", process.stdout.readline())
            connection = http.client.HTTPConnection("127.0.0.1", int(port), timeout=60)

            def post(page: str, body: dict[str, Any] | None) -> Any:
                if body is None:
                    connection.request("GET", f"/{secret}/{page}")
                    return connection.getresponse().read()
                connection.request("POST", f"/{secret}/{page}", json.dumps(body), {"content-type": "application/json"})
                return json.load(connection.getresponse())

            first = post("next", {})
            times.append((time.perf_counter() - start, _cpu_seconds(process.pid)))
            yield post, first
        finally:
            process.kill()


def _cpu_seconds(pid: int) -> float:
    stat = Path(f"/proc/{pid}/stat")
    if not stat.exists():  # only Linux has it
        return float("nan")
    fields_after_name = stat.read_text().rpartition(")")[2].split()
    user_ticks, system_ticks = fields_after_name[11:13]
    return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--labels", type=int, default=50)
    parser.add_argument("--answers", type=int, default=600)
    parser.add_argument("--encoder", default=ENCODER)
    options = parser.parse_args()
    waits = []
    starts: list[tuple[float, float]] = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        truth = write_tables(folder, options.rows, options.labels)
        launched = time.perf_counter()
        with _server(folder, options.encoder, starts) as (post, reply):
            for _ in range(options.answers):
                screen = reply["screen"]
                questions = [
                    question | {"answer": "yes" if question["label"] in truth[int(screen["id"])] else "no"}
                    for question in screen["questions"]
                ]
                body = {"id": screen["id"], "questions": questions, "next": True}
                start = time.perf_counter()
                reply = post("answer", body)
                waits.append(time.perf_counter() - start)
                time.sleep(_PAUSE)
            while post("encoding", None):
                time.sleep(1)
            print(f"Every row was encoded within {time.perf_counter() - launched:.0f} s.")
        median, high, longest = 1000 * np.quantile(waits, [0.5, 0.95, 1])
        print(
            f"{np.mean(np.array(waits) <= _LIMIT):.1%} of {len(waits)} screens acknowledged within 100 ms, with the "
            f"next one, during {reply['refits']} refits: median {median:.1f} ms, 95% {high:.1f} ms, "
            f"longest {longest:.0f} ms",
            flush=True,
        )
        with _server(folder, options.encoder, starts) as (_, reply):
            print(f"The restart found {reply['answers']} answers.")
    for clock, first, again in zip(("by the clock", "of CPU"), *starts, strict=True):
        print(f"Seconds {clock}: first question {first:.1f}, and after a restart {again:.1f}")


if __name__ == "__main__":
    main()
