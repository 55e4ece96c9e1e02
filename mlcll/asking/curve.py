"""The estimate as it stood at each stage of the asking."""

from collections.abc import Sequence
from itertools import count, takewhile

from mlcll.asking.learner import Learner
from mlcll.evidence.judgements import Reply
from mlcll.validation.estimate import FEWEST_SPOT_CHECKS, Estimate

_FIRST_STAGE = 100  # answers; each later stage has the square root of 2 times as many


def _stages(answers: Sequence[Reply]) -> list[tuple[Reply, ...]]:
    sizes = takewhile(lambda size: size < len(answers), (round(_FIRST_STAGE * 2 ** (step / 2)) for step in count()))
    stages = (tuple(answers[:size]) for size in sizes)
    return [stage for stage in stages if sum(bool(own.one_in) for own in stage) >= FEWEST_SPOT_CHECKS]


class LearningCurve:
    """Keeps each stage's estimate until one of its answers is corrected."""

    def __init__(self) -> None:
        self._points: dict[int, tuple[tuple[Reply, ...], Estimate | None]] = {}

    def _has(self, stage: tuple[Reply, ...]) -> bool:
        return len(stage) in self._points and self._points[len(stage)][0] == stage

    def add_stage(self, learner: Learner, answers: Sequence[Reply]) -> bool:
        """Fit the latest stage that is missing, if any is."""
        if stage := next((own for own in reversed(_stages(answers)) if not self._has(own)), None):
            self._points[len(stage)] = stage, learner.review(stage).estimate
        return bool(stage)

    def estimates(self, answers: Sequence[Reply]) -> list[Estimate]:
        """Those of the earlier stages that have been fitted."""
        return [point for stage in _stages(answers) if self._has(stage) and (point := self._points[len(stage)][1])]
