"""Machines and crowds as sources: python -m benchmarks.sources [gpt4 systems useless people slips crowd]

The guesses of `gpt4` and `systems` are real systems', and the answers of `systems` and `crowd` are real people's.
Everything else is simulated from true labels.
"""

import argparse
import os
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas
from joblib import Parallel, delayed

from benchmarks.asking import answer
from benchmarks.tasks import ENCODER, Task, gpt4_guesses, load, score
from mlcll import Asker, Tagger
from mlcll.core.seeds import generator

_ANSWERS = 1000
_BATCH = 100
_EXPERTS_ANSWERS = 100
_DATA = Path(os.environ.get("MLCLL_DATA", ""))


def _over_seeds(run: Callable[[int], Any], count: int = 3) -> pandas.DataFrame:
    def quietly(seed: int) -> Any:
        with warnings.catch_warnings(action="ignore"):
            return run(seed)

    return pandas.DataFrame(Parallel(-1)(map(delayed(quietly), range(count))))


def _show(title: str, runs: pandas.DataFrame) -> None:
    print(
        f"{title}:", ", ".join(f"{name} {value:.3f}" for name, value in runs.astype(float).mean().items()), flush=True
    )


def _with_guesses(task: Task, guesses: Any, seed: int) -> dict[str, float]:
    asker = Asker(task.train, guesses=guesses, seed=seed, **task.keywords)
    before = score(task, asker.tagger())
    answer(asker, task, _ANSWERS)
    tagger = asker.tagger()
    after = score(task, tagger)
    sources = tagger.sources

    wrong = sources.error[sources.kind == "guesses"].mean()
    return {
        "average precision": after.average_precision,
        "micro-F1": after.micro_f1,
        "the same with no answer": before.average_precision,
        "and": before.micro_f1,
        "wrong where asked": wrong,
    }


def gpt4() -> None:
    task = load("goemotions")
    guesses = gpt4_guesses()
    said = guesses.gpt4.dropna().str.get_dummies(";").reindex(columns=task.truth.columns, fill_value=0)
    is_wrong = said.to_numpy() != task.truth.loc[guesses.id[said.index]].to_numpy()
    print(f"GPT-4 is wrong on {is_wrong.mean():.3f} of all cells")
    _show("goemotions with GPT-4", _over_seeds(partial(_with_guesses, task, guesses)))


def useless() -> None:
    task = load("banking")
    truth = task.truth.loc[task.train.id].rename_axis(columns=None)
    rng = generator(0, "benchmark guesses")
    all_false = truth & False  # keeps the ids and the labels' names
    kinds = {
        "none": None,
        "random": all_false | (rng.random(truth.shape) < truth.mean(axis=None)),
        "constant": all_false | (np.arange(truth.shape[1]) % 5 == 0),
        "inverted": ~truth,
    }
    for name, cells in kinds.items():
        guesses = None if cells is None else cells.reset_index()
        _show(f"banking, guesses {name}", _over_seeds(partial(_with_guesses, task, guesses)))


def _on_systems(seed: int) -> dict[str, float]:
    """Return one fold's accuracy from answers alone, and with each system's labels given under each flag."""
    rows = pandas.read_csv(_DATA / "sdg/benchmark.csv", dtype={"id": str, "sdg": str})
    rows = rows.rename(columns={"sdg": "label", "label": "answer"}).sample(frac=1, random_state=seed // 5)
    systems = pandas.read_csv(_DATA / "sdg/systems.csv", dtype=str).set_index("id").loc[rows.id]
    # Goals above 17 do not exist, and only --guesses would accept them.
    systems = systems.replace(r";?\b(1[89]|[2-9]\d+)\b", "", regex=True)
    is_test = np.arange(len(rows)) % 5 == seed % 5
    train = rows[~is_test]
    test = rows[is_test]
    given: dict[str, Any] = {
        "id": "id",
        "label_file": _DATA / "sdg/labels.csv",
        "encoder": ENCODER,
        "seed": seed,
        "check": False,
        "answers": train[["id", "label", "answer"]].sample(_EXPERTS_ANSWERS, random_state=seed),
    }

    def accuracy(table: pandas.DataFrame, **keywords: Any) -> float:
        tags = Tagger.fit(table, **given, **keywords).predict(test[["id", "text"]])
        says_yes = [tags[goal].iloc[place] > 0.5 for place, goal in enumerate(test.label)]
        return float((test.answer == says_yes).mean())

    texts = train[["id", "text"]]
    accuracies = {"answers alone": accuracy(texts)}
    for system in systems:
        with_system = texts.assign(said=systems[system].to_numpy()[~is_test])
        for flag in ("guesses", "has_labels", "true_labels"):
            accuracies[f"{system} as {flag}"] = accuracy(with_system, **{flag: "said"})
    return accuracies


def systems() -> None:
    _show("SDG accuracy, five folds twice", _over_seeds(_on_systems, 10))


def _team(task: Task, error: float, seed: int) -> dict[str, float]:
    """Simulate three people who take turns. The third gives a wrong answer with probability `error`."""
    asker = Asker(task.train, seed=seed, **task.keywords)
    rng = generator(seed, "benchmark errors")
    lines = []
    for start in range(0, _ANSWERS, _BATCH):
        for turn, question in enumerate(asker.questions(_BATCH), start):
            reply = task.truth.at[question.id, question.label] != (turn % 3 == 2 and rng.random() < error)
            asker.answer(question, reply, source=f"desk {turn % 3 + 1}")
            lines.append((question.id, question.label, reply, f"desk {turn % 3 + 1}"))
    answers = pandas.DataFrame(lines, columns=["id", "label", "answer", "source"])
    tagger = asker.tagger()
    fit = partial(Tagger.fit, task.train, seed=seed, check=False, **task.keywords)
    sources = tagger.sources.sort_index()
    doubtful = tagger.doubtful_answers[:10]
    return {
        "micro-F1": score(task, tagger).micro_f1,
        "without them": score(task, fit(answers=answers[answers.source != "desk 3"])).micro_f1,
        "with no names": score(task, fit(answers=answers.drop(columns="source"))).micro_f1,
        "named as the worst": sources.error.idxmax() == "desk 3",
        "intervals hold": ((sources.low <= [0, 0, error]) & (sources.high >= [0, 0, error])).mean(),
        "wrong among the ten most doubtful": np.mean(
            [task.truth.at[doubted.id, doubted.label] != (doubted.answer == "yes") for doubted in doubtful.itertuples()]
        ),
    }


def people() -> None:
    task = load("banking")
    for error, count in ((0.25, 10), (0.5, 6)):
        _show(f"banking, one of three {error:.0%} wrong, {count} runs", _over_seeds(partial(_team, task, error), count))


def _with_slips(task: Task, share: float, seed: int) -> dict[str, float]:
    """One person answers screens of five, and a share of the answers is flipped."""
    asker = Asker(task.train, per_row=5, seed=seed, **task.keywords)
    flipped = set()
    slips = generator(seed, "benchmark slips").permutation(_ANSWERS) < share * _ANSWERS
    for batch in slips.reshape(-1, _BATCH):
        for question, is_flipped in zip(asker.questions(_BATCH), batch, strict=True):
            asker.answer(question, task.truth.at[question.id, question.label] != is_flipped)
            if is_flipped:
                flipped.add((question.id, question.label))
    shown = asker.tagger().doubtful_answers[:10]
    return {"listed": len(shown), "flipped among them": len(flipped & set(zip(shown.id, shown.label, strict=True)))}


def slips() -> None:
    task = load("banking")
    for share in (0.02, 0):
        print(f"banking, {share:.0%} flipped:\n{_over_seeds(partial(_with_slips, task, share), 5).T}", flush=True)


def _crowd(per_row: int, seed: int) -> dict[str, float]:
    """Learn from `per_row` workers a row. A test row's true labels are those that half of its workers gave."""
    rows, judgements = (pandas.read_csv(_DATA / f"relations/{name}.csv.gz") for name in ("relations", "judgements"))
    sets = judgements["labels"].str.get_dummies(";").drop(columns="none").astype(bool)
    train, test = (rows.loc[(rows.split == "test") == is_test].drop(columns="split") for is_test in (False, True))
    task = Task(train, test, sets.groupby(judgements.id).mean() >= 0.5, {"id": "id"})
    kept = judgements[judgements.id.isin(train.id)].sample(frac=1, random_state=seed).groupby("id").head(per_row)
    cells = (
        sets.loc[kept.index].assign(id=kept.id, source=kept.annotator).melt(["id", "source"], None, "label", "answer")
    )
    metrics = dict[str, float]()
    for name, answers in (("with names", cells), ("without", cells.drop(columns="source"))):
        result = score(task, Tagger.fit(train, id="id", answers=answers, seed=seed, check=False))
        metrics |= {f"average precision {name}": result.average_precision, f"micro-F1 {name}": result.micro_f1}
    return metrics


def crowd() -> None:
    for per_row in (1, 3):
        _show(f"relations, {per_row} workers a row", _over_seeds(partial(_crowd, per_row), 2))


def main() -> None:
    parts = {part.__name__: part for part in (gpt4, systems, useless, people, slips, crowd)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    for name in parser.parse_args().parts:
        parts[name]()


if __name__ == "__main__":
    main()
