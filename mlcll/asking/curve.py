"""The estimate at each stage of the asking. Every stage is judged by all the spot checks, however late they came."""

import dataclasses
from collections.abc import Sequence
from itertools import count, takewhile
from typing import NamedTuple

import numpy as np

from mlcll.asking.choice import RUN
from mlcll.asking.estimate import FEWEST_SPOT_CHECKS, CellCounts, Estimate, SpotChecks
from mlcll.asking.learner import Learner, Snapshot
from mlcll.evidence.judgements import Reply

_FIRST_STAGE = 25  # answers; each later stage has the square root of 2 times as many
_TREND_FROM = 0.6  # the trend starts at the last stage with at most this share of the answers
# If a run of answers a label changes no more of the predicted labels than this, F1 has hardly moved.
_SETTLED = 0.03


def _stages(n_answers: int) -> list[int]:
    later = (round(_FIRST_STAGE * 2 ** (step / 2)) for step in count())
    return [0, *takewhile(lambda size: size < n_answers, later)] if n_answers else []


def trend_stage(n_answers: int) -> list[int]:
    """The stage that the trend needs, if there are answers enough for one."""
    return [size for size in _stages(n_answers) if 0 < size <= _TREND_FROM * n_answers][-1:]


class _Point(NamedTuple):
    learner: Learner
    learned_from: tuple[Reply, ...]
    answered: tuple[float, float, float]  # as in CellCounts
    cells: np.ndarray  # which are predicted, and which are open; packed into bits along the labels

    @classmethod
    def of(cls, fit: Snapshot) -> "_Point":
        disagreement = float((1 - fit.probabilities[fit.yes]).sum()), float(fit.probabilities[fit.no].sum())
        return cls(
            fit.learner,
            fit.learned_from,
            (float(fit.yes.sum()), *disagreement),
            np.packbits([fit.predicted, fit.is_open], axis=2),
        )

    def unpacked(self, probabilities: np.ndarray) -> tuple[CellCounts, np.ndarray]:
        """Its counts by the latest `probabilities`, and the cells that it predicts."""
        predicted, is_open = np.unpackbits(self.cells, axis=2, count=probabilities.shape[1]).view(bool)
        tagged, missed = probabilities[predicted & is_open], probabilities[~predicted & is_open].sum(dtype=float)
        errors = float((1 - tagged).sum()), float(missed)
        return CellCounts(len(self.learned_from), len(tagged), *errors, *self.answered), predicted


class LearningCurve:
    """Keeps each stage's fit until one of its answers is corrected."""

    def __init__(self) -> None:
        self._fits: dict[int, _Point] = {}

    def _stage(self, latest: Snapshot, size: int) -> _Point | None:
        stage = self._fits.get(size)
        return stage if stage and stage[:2] == (latest.learner, latest.learned_from[:size]) else None

    def missing(self, latest: Snapshot) -> list[int]:
        """The stages that are still to be fitted, the most useful first."""
        sizes = dict.fromkeys([*trend_stage(len(latest.learned_from)), *_stages(len(latest.learned_from))])
        return [size for size in sizes if not self._stage(latest, size)]

    def fit(self, latest: Snapshot, size: int) -> None:
        self._fits[size] = _Point.of(latest.learner.fit(latest.learned_from[:size]))

    def estimates(self, latest: Snapshot, replies: Sequence[Reply]) -> list[Estimate]:
        """For the stages fitted so far, and last for `latest`. Empty while there are too few spot checks."""
        places, taught = latest.learner.places, {(latest.learner.places[r.row], r.label) for r in latest.learned_from}
        checks = [
            (places[reply.row], reply.label, reply.word == "yes", reply.one_in)
            for reply in replies
            if reply.one_in and reply.word != "skip" and places[reply.row] >= 0
        ]
        checks = [check for check in checks if check[:2] not in taught]
        if len(checks) < FEWEST_SPOT_CHECKS:
            return []
        rows, labels, is_yes, one_in = map(np.array, zip(*checks, strict=True))
        judge, n_answers = (
            SpotChecks(is_yes, one_in, latest.probabilities[rows, labels], rows),
            len(latest.learned_from),
        )
        now = _Point.of(latest).unpacked(latest.probabilities)[0], latest.predicted[rows, labels]
        curve, last = [], judge.estimate(*now)
        for stage in filter(None, (self._stage(latest, size) for size in _stages(n_answers))):
            counts, predicted = stage.unpacked(latest.probabilities)
            then, recent = (counts, predicted[rows, labels]), n_answers - len(stage.learned_from)
            curve.append(judge.estimate(*then))
            if len(stage.learned_from) in trend_stage(n_answers):
                changed = float((predicted ^ latest.predicted).sum() / max((predicted | latest.predicted).sum(), 1))
                is_settled = changed <= _SETTLED and recent >= RUN * predicted.shape[1] and predicted.any()
                trend = "level" if is_settled else judge.trend(then, now)
                last = dataclasses.replace(last, trend=trend, recent=recent, changed=changed)
        return [*curve, last]
