import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas
import pytest

from mlcll.asking.history import Change
from mlcll.evidence.judgements import Reply

WORDS = {
    "billing": "invoice refund charge payment receipt overdraft",
    "crash": "crash freeze error blank restart glitch",
    "delivery": "parcel courier tracking package doorstep warehouse",
    "login": "password locked account username token reset",
    "praise": "thanks great lovely wonderful superb kind",
}
FILLER = "today again please since monday my the still very about phone order new last week after"


CLUES = {
    "refund": "refund",
    "payment": "invoice|payment|charge",
    "billing": "invoice|payment|charge|refund",
    "crash": "crash|freez|error",
    "login": "sign|password|locked",
    "technical": "crash|freez|error|sign|password|locked",
    "delivery": "parcel|deliver|track",
    "shipping": "parcel|deliver|track",
    "voucher": "voucher",
}


def answer_tickets(workspace, *_):
    """Stands in for the page: gives 200 true answers about the example tickets."""
    session = workspace.session
    for _ in range(4):
        for item in session.questions(50):
            question = session.rows.question(item)
            word = "yes" if re.search(CLUES[question.label], question.text) else "no"
            session.record([Change(Reply(item.row, item.label, word, item.one_in))])
    workspace.stop()


class World(SimpleNamespace):
    def whole_set(self, row):
        return ";".join(sorted(self.truth.columns[self.truth.loc[row]]))

    def answers(self, rows, per_row):
        """True answers to random questions."""
        rng = np.random.default_rng(0)
        cells = [(row, label) for row in rows for label in rng.choice(self.truth.columns, per_row, replace=False)]
        return pandas.DataFrame([(*cell, self.truth.at[cell]) for cell in cells], columns=["id", "label", "answer"])

    def f1(self, tagger, table=None):
        sets = tagger.predict(self.table if table is None else table)["labels"].str.get_dummies(";")
        predicted, truth = sets.reindex(columns=self.truth.columns, fill_value=0).to_numpy(bool), self.truth.to_numpy()
        return 2 * (predicted & truth).sum() / (predicted.sum() + truth.sum())


def make_world(n_rows, seed=0, n_rare=0, n_misleading=0):
    """Texts with known labels. A description holds two of its label's six words; the fifth label is rare.

    So are the `n_rare` labels after it. Each text has `n_misleading` words of any labels.
    """
    rng = np.random.default_rng(seed)
    names = [*WORDS, *(f"rare{j}" for j in range(n_rare))]
    truth = rng.random((n_rows, len(names))) < [0.3, 0.25, 0.2, 0.15, 0.04, *[0.05] * n_rare]
    lists = [WORDS[name].split() if name in WORDS else [name + letter for letter in "uvwxyz"] for name in names]
    texts = [
        " ".join(
            [*rng.choice(FILLER.split(), 5), *(w for j in np.flatnonzero(labels) for w in rng.choice(lists[j], 2))]
        )
        for labels in truth
    ]
    texts = [" ".join([text, *rng.choice(np.ravel(lists), n_misleading)]) for text in texts] if n_misleading else texts
    ids = [f"r{seed}-{row}" for row in range(n_rows)]
    descriptions = [" or ".join(words[:2]) for words in lists]
    return World(
        table=pandas.DataFrame({"id": ids, "text": texts}),
        labels=pandas.DataFrame({"label": names, "description": descriptions}),
        truth=pandas.DataFrame(truth, index=ids, columns=names),
    )


@pytest.fixture
def worlds():
    return make_world


@pytest.fixture
def world(tmp_path):
    """A small world, also as files. `flags` are for `mlcll ask` and `mlcll fit`, and `keywords` for `Asker`."""
    made = make_world(150)
    made.path, made.log, labels = tmp_path / "rows.csv", tmp_path / "log.csv", tmp_path / "labels.csv"
    made.table.to_csv(made.path, index=False)
    made.labels.to_csv(labels, index=False)
    made.keywords = {"id": "id", "label_file": labels, "answers": made.log}
    made.flags = [made.path, "--id", "id", "--label-file", labels, "--answers", made.log]
    return made


@pytest.fixture
def serve():
    """Starts `mlcll ask ... --serve` as a process. Returns it, with its address and port."""
    pytest.importorskip("uvicorn", reason="needs the ask extra")
    started = []

    def start(*flags, port=0):
        command = [sys.executable, "-m", "mlcll", "ask", *flags, "--serve", *["--port", port] * (port is not None)]
        started.append(process := subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True))
        line = process.stdout.readline()
        process.address, process.port = re.search(r"(http://127\.0\.0\.1:(\d+)/\w+/)", line).groups()
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()
