"""A tagger's life: python -m benchmarks.life [draft] [review] [gate]

draft   How well do the drafted topics match the true labels, beside k-means on the same vectors?
review  Does --min-accuracy keep its promise on new rows, and how much does it automate?
gate    How often does `compare` fail a worse model, and an equally good one?

Answers and audits are simulated from true labels.
"""

import argparse
import dataclasses
import time
import warnings
from collections.abc import Iterator

import numpy as np
import pandas
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_mutual_info_score

from benchmarks.fine_tuning import with_evidence
from benchmarks.tasks import ENCODER, Task, label_sets, load
from mlcll import MlcllError, Tagger, draft_labels
from mlcll.core.seeds import generator
from mlcll.features.text_encoder import TextEncoder
from mlcll.metrics.formulas import f1, set_totals
from mlcll.validation.certainty import set_probabilities
from mlcll.validation.comparison import f1_differences
from mlcll.validation.triage import AccuracyCurve, pick_automation

_SPLITS = 40
_AUDITED_ROWS = 1000
_REVIEWED: tuple[tuple[str, str, dict[str, bool]], ...] = (
    ("cards", "screens=300", {"exclusive": True}),
    ("cards", "screens=300", {}),
    ("banking", "rows=300", {}),
    ("banking", "rows=600", {}),
)
_ACCURACIES = 0.6, 0.7, 0.8, 0.9, 0.95
_AUDITS = 200
_ROWS_OF_A_GATE = 400
_SIZES = 130, 160, 200, 250, 300  # of the fully labelled rows that the gate's models learn from
_GAP = 0.04
_GAP_TOLERANCE = 0.004
_SEEDS = range(4)


def draft() -> None:
    for name in ("cards", "assistant"):
        task = load(name)
        truth = task.truth.loc[task.train.id]
        labels = truth.idxmax(axis=1).where(truth.any(axis=1), "")
        count = truth.shape[1]
        vectors = TextEncoder(ENCODER).encode(task.train.text.tolist())
        k_means = KMeans(count, n_init=10, random_state=0).fit_predict(vectors)
        print(f"{name}, k-means: {adjusted_mutual_info_score(labels, k_means):.3f}")
        for encoder in (ENCODER, ""):
            started = time.perf_counter()
            topics = draft_labels(task.train, id="id", count=count, encoder=encoder).explode("ids")
            seconds = time.perf_counter() - started
            match = adjusted_mutual_info_score(labels[topics.ids], topics.label)
            print(f"{name}, drafted from {encoder or 'words'}: {match:.3f} in {seconds:.0f} s", flush=True)


def _with_unread_rows(task: Task, is_read: np.ndarray) -> Task:
    """Return the task with the training rows that nobody read among its test rows, since an audit needs many."""
    return Task(task.train, pandas.concat([task.test, task.train[~is_read][["id", "text"]]]), task.truth, task.keywords)


def _splits(task: Task, tagger: Tagger, accuracy: float) -> Iterator[tuple[bool, float, float, float]]:
    """Yield whether the promise held on the new rows, and the share of them that was automated.

    Then come the best shares in hindsight: by the learned certainty, and by the model's own probability of a set.
    """
    probabilities, sets, truth = label_sets(task, tagger)
    structure = tagger._model.structure
    is_right = (sets == truth).all(1)
    for seed in range(_SPLITS):
        audited, new = np.split(generator(seed, "benchmark audit").permutation(len(truth)), [_AUDITED_ROWS])
        audit = probabilities[audited], sets[audited], truth[audited], np.ones(len(audited), bool), structure
        certainties = pick_automation(*audit, 0).certainty(probabilities[new], sets[new], structure)
        try:
            is_automated = certainties >= pick_automation(*audit, accuracy).threshold
        except MlcllError:
            is_automated = np.zeros(len(new), bool)
        rankings = certainties, set_probabilities(probabilities[new], sets[new], structure)
        curves = (AccuracyCurve.of(ranking, is_right[new]) for ranking in rankings)
        by_certainty, by_own = (curve.automated[curve.accuracy >= accuracy].max(initial=0) for curve in curves)
        has_held = is_right[new][is_automated].sum() >= accuracy * is_automated.sum()
        yield has_held, is_automated.mean(), by_certainty, by_own


def review() -> None:
    for name, evidence, keywords in _REVIEWED:
        task = load(name)
        task = with_evidence(dataclasses.replace(task, keywords=task.keywords | keywords), evidence, 0)
        is_read = task.train.audit != "" if "audit" in task.train else task.train.id.isin(task.keywords["answers"].id)
        tagger = Tagger.fit(task.train, check=False, **task.keywords)
        task = _with_unread_rows(task, is_read.to_numpy())
        for accuracy in _ACCURACIES:
            held, share, best, best_by_own = np.mean(list(_splits(task, tagger, accuracy)), axis=0)
            print(
                f"{name}, {evidence} {keywords}, --min-accuracy {accuracy}: held in {held * _SPLITS:.0f} of {_SPLITS}; "
                f"automates {share:.0%}, against {best:.0%} in hindsight, or {best_by_own:.0%} by its own probability",
                flush=True,
            )


def gate() -> None:
    """Fit models on different rows, and compare the pairs whose F1 on all other rows differs by .04, or not at all."""
    task = load("banking")
    runs = []
    for size in _SIZES:
        for seed in _SEEDS:
            labelled = with_evidence(task, f"rows={size}", 10 * size + seed)
            tagger = Tagger.fit(labelled.train, check=False, **labelled.keywords)
            _, sets, truth = label_sets(_with_unread_rows(task, np.zeros(len(task.train), bool)), tagger)
            runs.append((sets, np.append(np.zeros(len(task.test), bool), labelled.train.audit != "")))
    rng = generator(0, "benchmark gate")
    for gap in (_GAP, 0):
        pairs = []
        for old, old_read in runs:
            for new, new_read in runs:
                rows = np.flatnonzero(~old_read & ~new_read)
                old_f1, new_f1 = (f1(*set_totals(sets[rows], truth[rows]).sum(1)) for sets in (old, new))
                if old is not new and abs(old_f1 - new_f1 - gap) < _GAP_TOLERANCE:
                    pairs.append((old, new, rows))
        failed = 0
        for audit in range(_AUDITS):
            old, new, rows = pairs[audit % len(pairs)]
            rows = rng.choice(rows, _ROWS_OF_A_GATE)  # with replacement, as if from endless rows
            failed += f1_differences(old[rows], new[rows], truth[rows])[-1].high < 0
        print(
            f"F1 lower by {gap}: failed in {failed} of {_AUDITS} audits, over {len(pairs)} pairs of models", flush=True
        )


def main() -> None:
    parts = {part.__name__: part for part in (draft, review, gate)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    warnings.simplefilter("ignore")
    for name in parser.parse_args().parts:
        parts[name]()


if __name__ == "__main__":
    main()
