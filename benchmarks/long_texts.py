"""Short messages among unrelated text: python -m benchmarks.long_texts [news sentences] [--encoder NAME]

news       a model of short texts meets them with 3,000 characters of Reuters news appended
sentences  banking's messages follow ten sentences of litcovid, in training and test alike
"""

import argparse
import dataclasses
import os
import warnings
from pathlib import Path

import pandas

from benchmarks.asking import answer
from benchmarks.tasks import ENCODER, EXAMPLES, Task, load, score
from mlcll import Asker, Tagger
from mlcll.core.seeds import generator

_NEWS_CHARACTERS = 3000
_SENTENCES = 10
_QUESTIONS = 1000


def _texts(name: str) -> pandas.Series:
    texts = pandas.read_csv(Path(os.environ["MLCLL_DATA"], name, f"{name}.csv.gz")).text
    return texts.dropna().str.split().str.join(" ")


def _with_news(texts: pandas.Series) -> list[str]:
    news = " ".join(_texts("reuters"))
    rng = generator(0, "benchmark news")
    starts = (news.find(". ", at) + 2 for at in rng.integers(len(news) - 2 * _NEWS_CHARACTERS, size=len(texts)))
    return [f"{text} {news[start : start + _NEWS_CHARACTERS]}" for text, start in zip(texts, starts, strict=True)]


def _asked(task: Task, seed: int) -> Tagger:
    asker = Asker(task.train, per_row=5, seed=seed, **task.keywords)
    answer(asker, task, _QUESTIONS)
    return asker.tagger()


def news(encoder: str, seeds: list[int]) -> None:
    tagger = Tagger.fit(EXAMPLES / "tickets.csv", not_labels="not_about", id="ticket", encoder=encoder, check=False)
    tickets = pandas.read_csv(EXAMPLES / "new_tickets.csv")
    truth = tickets.about.str.get_dummies(";")
    for name, texts in {"alone": tickets.message, "with news": _with_news(tickets.message)}.items():
        sets = tagger.predict(tickets.assign(message=texts))["labels"].str.get_dummies(";")
        hits = (sets & truth).sum(axis=None)
        print(f"tickets {name}: precision {hits / sets.sum(axis=None):.2f}, recall {hits / truth.sum(axis=None):.2f}")
    task = load("banking", encoder=encoder)
    tagger = _asked(task, seeds[0])
    long = task.test.assign(text=_with_news(task.test.text))
    for name, variant in {"alone": task, "with news": dataclasses.replace(task, test=long)}.items():
        print(f"banking {name}: average precision {score(variant, tagger).average_precision:.3f}", flush=True)


def sentences(encoder: str, seeds: list[int]) -> None:
    task = load("banking", encoder=encoder)
    rng = generator(0, "benchmark sentences")
    pool = _texts("litcovid").str.split(r"(?<=\.) ", regex=True).explode().to_numpy()

    def padded(rows: pandas.DataFrame) -> pandas.DataFrame:
        return rows.assign(text=[" ".join([*rng.choice(pool, _SENTENCES), text]) for text in rows.text])

    long = dataclasses.replace(task, train=padded(task.train), test=padded(task.test))
    for name, variant in {"alone": task, "after ten sentences": long}.items():
        mean = sum(score(variant, _asked(variant, seed)).average_precision for seed in seeds) / len(seeds)
        print(f"banking {name}, 200 screens: average precision {mean:.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=["news", "sentences"])
    parser.add_argument("--encoder", default=ENCODER, help='"" is words alone')
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    with warnings.catch_warnings(action="ignore"):
        for case in options.cases:
            {"news": news, "sentences": sentences}[case](options.encoder, options.seeds)


if __name__ == "__main__":
    main()
