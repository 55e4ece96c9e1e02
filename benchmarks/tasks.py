"""The real tasks of the asking benchmarks, from $MLCLL_DATA, and a tagger's score on their test rows."""

import os
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas

from mlcll import Tagger
from mlcll.core.cache import cache_dir
from mlcll.metrics.formulas import all_metrics

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
TASKS = ("banking", "turkish", "goemotions", "litcovid", "threats", "landscapes")
FIRST_TEST_FOLD = 16  # banking's folds from this one on are its test rows
EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
# The example tickets are made of stock phrases, so a pattern tells which of them have each label.
TICKET_CLUES = {
    "billing": "invoice|payment|charge|refund",
    "crash": "crash|freez|error",
    "delivery": "parcel|deliver|track",
    "login": "sign|password|locked",
}
_REUTERS_EVERY = 3
# The 20 commonest topics, with model-written descriptions.
_TOPICS = {
    "earn": "company earnings: profit, loss, revenue and dividends",
    "acq": "mergers, acquisitions and takeovers",
    "money-fx": "money markets and foreign exchange",
    "grain": "grain and cereals",
    "crude": "crude oil",
    "trade": "international trade, tariffs and trade balances",
    "interest": "interest rates",
    "ship": "shipping and ports",
    "wheat": "wheat",
    "corn": "corn (maize)",
    "dlr": "the US dollar's exchange rate",
    "money-supply": "the money supply",
    "oilseed": "oilseeds",
    "sugar": "sugar",
    "coffee": "coffee",
    "gnp": "gross national product and economic growth",
    "veg-oil": "vegetable oil",
    "gold": "gold",
    "soybean": "soybeans",
    "nat-gas": "natural gas",
}


@dataclass(frozen=True)
class Task:
    train: pandas.DataFrame  # the id, and a text or a picture
    test: pandas.DataFrame
    truth: pandas.DataFrame  # by id and label
    keywords: dict[str, Any]  # of Asker and Tagger.fit


class Score(NamedTuple):
    average_precision: float
    micro_f1: float
    precision: float
    recall: float


def _rows_and_labels(name: str) -> tuple[pandas.DataFrame, pandas.DataFrame]:
    """Return a task's rows, which have the columns `id`, `split` and `labels`, and its label file."""
    folder = Path(os.environ["MLCLL_DATA"], "banking" if name == "turkish" else name)
    if name == "reuters":
        rows = pandas.read_csv(folder / "reuters.csv.gz", dtype=str)[::_REUTERS_EVERY]
        return rows.assign(labels=rows.topics), pandas.DataFrame(_TOPICS.items(), columns=["label", "description"])
    if folder.name == "banking":
        rows = pandas.read_csv(folder / ("banking.csv" if name == "banking" else "translations.csv.gz"))
        rows = rows if name == "banking" else rows[rows.language == name]
        rows = rows.assign(labels=rows.intents, split=np.where(rows.fold >= FIRST_TEST_FOLD, "test", "train"))
    else:
        rows = pandas.read_csv(folder / f"{name}.csv.gz")
    if "picture" in rows:
        with zipfile.ZipFile(folder / "pictures.zip") as archive:
            rows["picture"] = [archive.extract(path, cache_dir() / name) for path in rows.picture]
    return rows, pandas.read_csv(folder / "labels.csv")


def load(name: str, descriptions: bool = True, encoder: str | None = None) -> Task:
    """Load a task. By default its texts go through an encoder, except for Reuters, which is read as words alone."""
    rows, labels = _rows_and_labels(name)
    rows = rows.fillna("").astype({"id": str})
    content = "picture" if "picture" in rows else "text"
    truth = rows["labels"].str.get_dummies(";").reindex(columns=labels.label, fill_value=0).astype(bool)
    usual = {"turkish": MULTILINGUAL_ENCODER, "reuters": ""}.get(name, ENCODER)
    keywords: dict[str, Any] = {"id": "id"} | ({"label_file": labels} if descriptions else {"labels": [*labels.label]})
    keywords |= {"image": content} if content == "picture" else {"encoder": usual if encoder is None else encoder}
    train = rows.loc[rows.split != "test", ["id", content]]
    test = rows.loc[rows.split == "test", ["id", content]]
    return Task(train, test, truth.set_axis(rows.id), keywords)


def gpt4_guesses() -> pandas.DataFrame:
    """Return GPT-4's real guesses for the training rows of goemotions."""
    rows, _ = _rows_and_labels("goemotions")
    return rows.loc[rows.split != "test", ["id", "gpt4"]]


def label_sets(task: Task, tagger: Tagger) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the test rows' (n, K) probabilities, predicted sets and true sets."""
    tags = tagger.predict(task.test)
    labels = list(tagger.labels)
    truth = task.truth.loc[task.test.id, labels].to_numpy()
    predicted = np.array([[label in cell.split(";") for label in labels] for cell in tags["labels"]])
    return tags[labels].to_numpy(float), predicted, truth


def score(task: Task, tagger: Tagger) -> Score:
    probabilities, predicted, truth = label_sets(task, tagger)
    metrics = all_metrics(probabilities, predicted, truth)
    hits = (predicted & truth).sum()
    precision = hits / max(predicted.sum(), 1)
    recall = hits / truth.sum()
    return Score(float(metrics["average_precision"]), float(metrics["micro_f1"]), precision, recall)
