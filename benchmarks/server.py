"""`mlcll serve` under load: python -m benchmarks.server [--baseline FOLDER] [--rounds 5] [--requests 2000]

It serves the exported tagger of `benchmarks.production`, with one message in each request. `--baseline` names another
checkout of mlcll, which fits, exports and serves the same tagger. The two take turns. Needs Linux.
"""

import argparse
import http.client
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.production import write_tables
from benchmarks.tasks import ENCODER
from mlcll import Tagger

_CLIENTS = 1, 8
_WARM_UP = 100


class _Server:
    def __init__(self, tree: Path, folder: Path, texts: list[str], stack: ExitStack) -> None:
        mlcll = [sys.executable, "-P", "-m", "mlcll"]
        variables = os.environ | {"PYTHONPATH": str(tree)}
        model = Path(tempfile.mkdtemp(dir=folder), "model")
        exported = model.with_name("exported")
        fit = ["fit", folder / "train.csv", "--true-labels", "intents", "--encoder", ENCODER, "--no-check"]
        for words in ([*fit, "--out", model], ["export", model, "--out", exported]):
            subprocess.run([*mlcll, *map(str, words)], env=variables, check=True, capture_output=True)
        tagger = Tagger.load(exported)
        expected = tagger.predict(texts)
        self._texts = texts
        self._probabilities = expected[list(tagger.labels)].to_numpy()
        self._tags = expected["labels"].tolist()
        command = [*mlcll, "serve", str(exported), "--port", "0"]
        self._process = stack.enter_context(subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True))
        stack.callback(self._process.kill)
        assert self._process.stdout
        (self._port,) = re.findall(r"127\.0\.0\.1:(\d+)/", self._process.stdout.readline())

    def _client(self, numbers: range) -> list[tuple[float, float, bool]]:
        connection = http.client.HTTPConnection("127.0.0.1", int(self._port), timeout=60)
        measurements = []
        for row in (number % len(self._texts) for number in numbers):
            body = json.dumps({"rows": [self._texts[row]]})
            started = time.perf_counter()
            connection.request("POST", "/predict", body, {"content-type": "application/json"})
            (reply,) = json.load(connection.getresponse())["rows"]
            seconds = time.perf_counter() - started
            gap = np.abs(list(reply["scores"].values()) - self._probabilities[row]).max()
            measurements.append((seconds, gap, ";".join(reply["labels"]) == self._tags[row]))
        return measurements

    def measure(self, count: int, clients: int) -> dict[str, float]:
        started = time.perf_counter()
        with ThreadPoolExecutor(clients) as pool:
            shares = (range(offset, count, clients) for offset in range(clients))
            seconds, gaps, same = np.vstack(list(pool.map(self._client, shares))).T
        pages = int(Path(f"/proc/{self._process.pid}/statm").read_text().split()[1])
        return {
            "requests a second": count / (time.perf_counter() - started),
            "median, ms": 1000 * np.median(seconds),
            "99%, ms": 1000 * np.quantile(seconds, 0.99),
            "memory, MB": pages * os.sysconf("SC_PAGE_SIZE") / 1e6,
            "share with predict's labels": same.mean(),
            "largest gap, millionths": 1e6 * gaps.max(),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--baseline", type=Path, metavar="FOLDER")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--requests", type=int, default=2000, help="of eight clients in a round; one sends an eighth")
    options = parser.parse_args()
    trees = {"this": Path(__file__).resolve().parent.parent}
    if options.baseline:
        trees["baseline"] = options.baseline.resolve()
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        write_tables(folder := Path(name))
        texts = pd.read_csv(folder / "many.csv")["text"].tolist()[: options.requests]
        servers = {side: _Server(tree, folder, texts, stack) for side, tree in trees.items()}
        for server in servers.values():
            server.measure(_WARM_UP, max(_CLIENTS))
        results = [
            {"clients": clients, "side": side} | server.measure(options.requests * clients // max(_CLIENTS), clients)
            for _ in range(options.rounds)
            for clients in _CLIENTS
            for side, server in servers.items()
        ]
    print(pd.DataFrame(results).groupby(["clients", "side"]).median().round(3).to_string())


if __name__ == "__main__":
    main()
