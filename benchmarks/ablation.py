"""What is each part of `auto` worth? Each is removed in turn, on the evidence that it is meant for, with paired seeds.

python -m benchmarks.ablation [EVIDENCE ...] [--seeds 0 1 2]

A line gives what average precision and micro-F1 lose without the part: the mean over tasks and seeds with its standard
error, the mean on the tasks that no default was tuned on, and the largest loss on one task. All evidence is simulated,
except for GPT-4's guesses on goemotions.
"""

import argparse
import dataclasses
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import pandas

from benchmarks import tasks
from benchmarks.evidence import DATASETS
from benchmarks.tables import planted
from mlcll import Asker
from mlcll.core.conf import conf_entry
from mlcll.core.evidence import Evidence, EvidenceTable
from mlcll.core.repeats import first_copies
from mlcll.core.seeds import generator
from mlcll.core.tables import Matrix, SupervisedTable
from mlcll.datasets.annotation import Annotation
from mlcll.datasets.catalogue import load_dataset
from mlcll.datasets.folds import make_folds
from mlcll.features.recipe import encoded, fit_recipe
from mlcll.methods.auto import constants
from mlcll.methods.auto.constants import Normal, Ramp
from mlcll.methods.auto.edits import Attention
from mlcll.methods.auto.method import Auto
from mlcll.metrics.formulas import all_metrics
from mlcll.tagger.fitting import read_training_data
from mlcll.tagger.options import FitOptions

UNTUNED = "cards", "assistant"
_TEXT_TASKS = "banking", "goemotions", *UNTUNED
_METRICS = "average_precision", "micro_f1"
_AUTO = "mlcll.methods.auto"
_NEVER = Ramp(1e9, 2e9)
_ALWAYS = Ramp(-2, -1)
_FIXED = 1e-4  # a prior's deviation, for a coefficient that is not to be fitted
_BATCHES = 4
_BATCH_QUESTIONS = 250  # which makes 200 screens of five
_MARKS_A_TEXT = 15
_GUESSED_ROWS = 1000
_LABELLED_ROWS = 1500
_FEEDBACK_ROWS = 300


class Problem(NamedTuple):
    table: EvidenceTable
    test_features: Matrix
    truth: np.ndarray


@contextmanager
def _with(**values: Any) -> Iterator[None]:
    with ExitStack() as patches:
        for name, value in values.items():
            patches.enter_context(patch.object(constants, name, value))
        yield


def _without_similarity(name: str) -> AbstractContextManager[None]:
    return _with(
        SIMILARITY_COEFFICIENTS=constants.SIMILARITY_COEFFICIENTS | {name: Normal(0.0, _FIXED)},
        SIMILARITY_SHARES=constants.SIMILARITY_SHARES | {name: 0},
    )


def _without_joint_term(name: str) -> AbstractContextManager[None]:
    return _with(JOINT_COEFFICIENTS=constants.JOINT_COEFFICIENTS | {name: Normal(0.0, _FIXED)})


PARTS: dict[str, Callable[[], AbstractContextManager[Any]]] = {
    "kernels": partial(_with, KERNEL_TOPIC_SPANS=()),
    "whitening the topics": partial(_with, TOPIC_WHITENING=0),
    "rare columns": partial(patch, f"{_AUTO}.design.Design.has_rare", False),
    "keywords": partial(_with, KEYWORD_COEFFICIENT=Normal(0.0, _FIXED)),
    "searching for the prior": partial(_with, MOST_PRIORS_TRIED=1),
    "dropping unseen probability": partial(_with, UNSEEN_DROPPED=0),
    "propensities": partial(_with, CONVINCING_LOG_ODDS_OF_PROPENSITY=np.inf),
    "noise from the marks alone": partial(_with, CONVINCING_LOG_ODDS_OF_NOISE=np.inf),
    "dropping propensity under noise": partial(_with, PROPENSITY_DROPPED=((0, 1), (0, 0))),
    "larger sets for weak marks": partial(_with, HEDGED_SET_SIZE=0),
    "fitting the trust": partial(_with, TRUST=Normal(0.8, _FIXED), TRUST_IN_FREQUENCIES=Normal(0.8, _FIXED)),
    **{f"similarity: {name}": partial(_without_similarity, name) for name in constants.SIMILARITY_COEFFICIENTS},
    "self-training on answers": partial(_with, SELF_TRAINED_SHARE=0),
    "the fixed prior for texts": partial(_with, TUNING_BY_ANSWERS=_ALWAYS),
    "a firmer threshold": partial(_with, TOO_MANY_TAGS=np.inf),
    "an easier first label": partial(_with, FIRST_LABEL_EASING=0),
    "relying on good guesses": partial(_with, RELIANCE_BY_GUESSED_SHARE=_NEVER),
    "weighing people": partial(_with, CARELESS_FROM=1),
    "rivals' similarity": partial(_without_joint_term, "its similarity to the rows that have it"),
    "rivals' rarity": partial(_without_joint_term, "its rarity"),
    "a second round": partial(_with, JOINT_ROUNDS=1),
    "weighing settled rows": partial(_with, WEIGHT_OF_A_SETTLED_ROW=1),
    "estimating attention": partial(
        patch, f"{_AUTO}.edits._of_feedback", lambda edits, sets, *_: _at_face_value(edits, sets)
    ),
}


def _at_face_value(edits: Any, sets: Any) -> Any:
    return Attention(edits, 1.0, 1.0, 0.0, sets.at_face_value())


@cache
def _dataset(name: str) -> SupervisedTable:
    return Annotation().filter(load_dataset(conf_entry("dataset", name)))


_task = cache(tasks.load)


def _annotated(annotation: Annotation, name: str, seed: int) -> Problem:
    """A benchmark dataset's first fold of five, or a text task with as many marks a label."""
    if name in UNTUNED:
        problem = _text_problem(name, label_file=None, labels=list(_task(name).truth))
        truth = _task(name).truth.loc[_task(name).train.id, _labels(name)].to_numpy()
        table = SupervisedTable(problem.table.features, truth, tuple(_labels(name)))
        evidence = dataclasses.replace(annotation, count=_MARKS_A_TEXT).simulate(table, seed)
        return problem._replace(table=dataclasses.replace(problem.table, evidence=evidence))
    table = _dataset(name)
    fold = make_folds(len(table.labels), 5, seed, True, first_copies(table.features))[0]
    evidence = annotation.simulate(table, seed)
    if annotation.audit:
        evidence = annotation.with_audit(evidence, table.labels, fold.train.rows, seed)
    training = EvidenceTable(table.features, evidence).take(fold.train.rows)
    return Problem(training, table.features[fold.test], table.labels[fold.test])


def _labels(name: str) -> list[str]:
    return sorted(_task(name).truth, key=str.casefold)


def _text_problem(name: str, **options: Any) -> Problem:
    task = _task(name)
    encoder = options.get("encoder", task.keywords["encoder"])
    data = read_training_data(task.train, FitOptions(**task.keywords | options), may_be_empty=True)
    test = read_training_data(task.test, FitOptions(**task.keywords | {"encoder": encoder}), may_be_empty=True)
    recipe = fit_recipe(data.frame, data.described, data.table.evidence)
    truth = task.truth.loc[task.test.id, list(data.labels)].to_numpy()
    return Problem(encoded(data.table, recipe), recipe.transform(test.frame), truth)


@cache
def _screens(name: str, seed: int) -> pandas.DataFrame:
    """The whole model chooses the questions, so that every variant gets the same answers."""
    task = _task(name)
    asker = Asker(task.train, per_row=5, seed=seed, **task.keywords)
    answers = []
    for _ in range(_BATCHES):
        for question in asker.questions(_BATCH_QUESTIONS):
            is_true = bool(task.truth.at[question.id, question.label])
            asker.answer(question, is_true)
            answers.append((question.id, question.label, is_true))
    return pandas.DataFrame(answers, columns=["id", "label", "answer"])


def _descriptions(name: str, seed: int) -> Problem:
    return _text_problem(name)


def _few_labels(name: str, seed: int) -> Problem:
    """The example tickets, with their four labels' descriptions and no other evidence."""
    options = FitOptions(id="ticket", label_file=tasks.EXAMPLES / "ticket_labels.csv", ignore=["not_about"])
    data = read_training_data(tasks.EXAMPLES / "tickets.csv", options, may_be_empty=True)
    test = pandas.read_csv(tasks.EXAMPLES / "new_tickets.csv")
    truth = test.about.str.get_dummies(";")[list(data.labels)].to_numpy(bool)
    rows = read_training_data(test.rename(columns={"about": "not_about"}), options, may_be_empty=True)
    recipe = fit_recipe(data.frame, data.described, data.table.evidence)
    return Problem(encoded(data.table, recipe), recipe.transform(rows.frame), truth)


def _labelled_words(name: str, seed: int) -> Problem:
    """Random rows with all their labels, and neither an encoder nor descriptions."""
    task = _task(name)
    truth = task.truth.loc[task.train.id.sample(_LABELLED_ROWS, random_state=seed)]
    answers = truth.rename_axis(columns="label").stack().rename("answer").reset_index()
    return _text_problem(name, answers=answers, encoder=None, label_file=None, labels=list(task.truth))


def _many_labels(name: str, seed: int) -> Problem:
    """Synthetic rows with all their labels, of which there are twice as many as the basis has topics."""
    features, labels = planted(n_rows=12_000, n_features=20_000, n_labels=400, words=30, seed=seed)
    n_train = 10_000
    evidence = Evidence.of(audit=labels[:n_train], audited=np.ones(n_train, bool))
    return Problem(EvidenceTable(features[:n_train], evidence), features[n_train:], labels[n_train:])


def _answers(name: str, seed: int) -> Problem:
    return _text_problem(name, answers=_screens(name, seed))


def _exclusive(name: str, seed: int) -> Problem:
    return _text_problem(name, answers=_screens(name, seed), exclusive=True)


def _guesses(name: str, seed: int) -> Problem:
    """The source misses 15% of the true labels, and adds a neighbour to 10% of them."""
    task = _task(name)
    rng = generator(seed, "ablation guesses")
    truth = task.truth.loc[task.train.id.sample(_GUESSED_ROWS, random_state=seed)]
    confused = np.roll(truth, 1, axis=1) & (rng.random(truth.shape) < 0.1)
    guesses = (truth & (rng.random(truth.shape) > 0.15) | confused).rename_axis(columns=None).reset_index()
    return _text_problem(name, answers=_screens(name, seed), guesses=guesses)


def _all_guessed(name: str, seed: int) -> Problem:
    """Every row has a guess: GPT-4's real one on goemotions, and elsewhere the true labels."""
    task = _task(name)
    if name == "goemotions":
        guesses = tasks.gpt4_guesses()
    else:
        guesses = task.truth.loc[task.train.id].rename_axis(columns=None).reset_index()
    return _text_problem(name, answers=_screens(name, seed), guesses=guesses)


def _careless_person(name: str, seed: int) -> Problem:
    """One of three people is wrong a quarter of the time."""
    answers = _screens(name, seed)
    people = answers.index // 5 % 3
    is_wrong = (people == 0) & (generator(seed, "ablation slips").random(len(answers)) < 0.25)
    return _text_problem(name, answers=answers.assign(answer=answers.answer ^ is_wrong, source=people.astype(str)))


def _feedback(name: str, seed: int) -> Problem:
    """A first model's sets are shown on further rows, of which people read a third."""
    task = _task(name)
    first = _answers(name, seed).table
    scorer = Auto().learn(first, seed)
    rows = generator(seed, "ablation feedback").permutation(np.flatnonzero(~first.evidence.informed))[:_FEEDBACK_ROWS]
    shown = scorer.sets(scorer.scores(first.features[rows]))
    ids = task.train.id.iloc[rows]
    final = np.where(np.arange(len(rows))[:, None] % 3 == 0, task.truth.loc[ids, _labels(name)], shown)
    names = np.array(_labels(name))
    sets = {column: [";".join(names[row]) for row in cells] for column, cells in (("shown", shown), ("final", final))}
    return _text_problem(name, answers=_screens(name, seed), feedback=pandas.DataFrame({"id": ids, **sets}))


class Scenario(NamedTuple):
    problem: Callable[[str, int], Problem]
    tasks: tuple[str, ...]
    parts: tuple[str, ...]


_OF_FEATURES = "kernels", "whitening the topics", "rare columns", "keywords"
_SIMILARITIES = tuple(part for part in PARTS if part.startswith("similarity"))
_OF_WRONG_MARKS = "noise from the marks alone", "dropping propensity under noise", "larger sets for weak marks"
SCENARIOS = {
    "marks": Scenario(
        partial(_annotated, Annotation()),
        (*DATASETS, "cards"),
        (*_OF_FEATURES, "searching for the prior", "dropping unseen probability"),
    ),
    "favoured-marks": Scenario(partial(_annotated, Annotation(favour=3)), (*DATASETS, "cards"), ("propensities",)),
    "peoples-marks": Scenario(
        partial(_annotated, Annotation(noise=0.5, bias=2)), (*DATASETS, "cards"), _OF_WRONG_MARKS
    ),
    "wrong-marks": Scenario(
        partial(_annotated, Annotation(noise=0.5)),
        tuple(DATASETS),
        ("noise from the marks alone", "larger sets for weak marks"),
    ),
    "suggestions-and-audit": Scenario(
        partial(_annotated, Annotation(kind="suggestions", audit=100)), tuple(DATASETS), ("fitting the trust",)
    ),
    "words": Scenario(_labelled_words, ("banking", "reuters", *UNTUNED), ("rare columns",)),
    "many-answers": Scenario(
        partial(_annotated, Annotation(kind="questions", count=6)), tuple(DATASETS), ("rare columns",)
    ),
    "many-labels": Scenario(_many_labels, ("synthetic",), ("rare columns",)),
    "descriptions": Scenario(_descriptions, (*_TEXT_TASKS, "litcovid"), _SIMILARITIES),
    "few-labels": Scenario(_few_labels, ("tickets",), ("a firmer threshold",)),
    "telling-words": Scenario(_answers, ("goemotions", "litcovid"), ("similarity: strongest word",)),
    "screens": Scenario(
        _answers,
        _TEXT_TASKS,
        (*_OF_FEATURES, "self-training on answers", "the fixed prior for texts", "an easier first label"),
    ),
    "exclusive": Scenario(
        _exclusive, UNTUNED, ("rivals' similarity", "rivals' rarity", "a second round", "weighing settled rows")
    ),
    "guesses": Scenario(_guesses, ("banking", "cards"), ("relying on good guesses",)),
    "all-guessed": Scenario(_all_guessed, ("banking", "goemotions"), ("relying on good guesses",)),
    "careless-person": Scenario(_careless_person, ("banking", "cards"), ("weighing people",)),
    "feedback": Scenario(_feedback, ("banking", "cards"), ("estimating attention",)),
}


def _scores(problem: Problem, seed: int, part: str | None) -> np.ndarray:
    with PARTS[part]() if part else nullcontext():
        scorer = Auto().learn(problem.table, seed)
        scores = scorer.scores(problem.test_features)
        metrics = all_metrics(scores, scorer.sets(scores), problem.truth)
    return np.array([metrics[name] for name in _METRICS], dtype=float)


def losses(scenario: Scenario, seeds: list[int]) -> pandas.DataFrame:
    """What each metric loses without each part, for each task and seed."""
    lines = []
    for name, seed in product(scenario.tasks, seeds):
        problem = scenario.problem(name, seed)
        whole = _scores(problem, seed, None)
        lines += [(part, name, *(whole - _scores(problem, seed, part))) for part in scenario.parts]
    return pandas.DataFrame(lines, columns=["part", "task", *_METRICS])


def _summary(of_part: pandas.DataFrame, metric: str) -> str:
    by_task = of_part.groupby("task")[metric].mean()
    untuned = by_task[by_task.index.isin(UNTUNED)].mean()
    return (
        f"{metric} {of_part[metric].mean():+.3f} ± {of_part[metric].sem():.3f}, untuned {untuned:+.3f}, "
        f"most {by_task.max():+.3f} ({by_task.idxmax()})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("evidence", nargs="*", default=list(SCENARIOS), help=", ".join(SCENARIOS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.evidence:
        for part, of_part in losses(SCENARIOS[name], options.seeds).groupby("part", sort=False):
            print(f"{name}, {part}:", "; ".join(_summary(of_part, metric) for metric in _METRICS), flush=True)


if __name__ == "__main__":
    main()
