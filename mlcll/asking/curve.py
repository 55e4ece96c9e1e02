"""The learning curve: the estimated precision and recall as they stood at each stage of the asking."""

import itertools
from collections.abc import Sequence

from mlcll.asking.learner import Learner
from mlcll.evidence.judgements import Reply
from mlcll.validation.estimate import FEWEST_SPOT_CHECKS, Estimate

Stage = tuple[Reply, ...]  # the answers up to some point
_FIRST_STAGE = 100  # answers; each later stage has the square root of 2 times as many


def _stages(answers: Sequence[Reply]) -> list[Stage]:
    """Return the stages before the present one that have enough spot checks for an estimate."""
    stages = []
    for step in itertools.count():
        size = round(_FIRST_STAGE * 2 ** (step / 2))
        if size >= len(answers):
            break
        stage = tuple(answers[:size])
        if sum(1 for answer in stage if answer.one_in) >= FEWEST_SPOT_CHECKS:
            stages.append(stage)
    return stages


class LearningCurve:
    """Keeps each stage's estimate until one of its answers is corrected."""

    def __init__(self) -> None:
        self._by_size: dict[int, tuple[Stage, Estimate | None]] = {}

    def _is_fitted(self, stage: Stage) -> bool:
        return len(stage) in self._by_size and self._by_size[len(stage)][0] == stage

    def add_stage(self, learner: Learner, answers: Sequence[Reply]) -> bool:
        """Fit the latest stage that is missing. Return whether any was."""
        for stage in reversed(_stages(answers)):
            if not self._is_fitted(stage):
                self._by_size[len(stage)] = stage, learner.review(stage).estimate
                return True
        return False

    def estimates(self, answers: Sequence[Reply]) -> list[Estimate]:
        """Return the estimates of the earlier stages that have been fitted."""
        fitted = [self._by_size[len(stage)] for stage in _stages(answers) if self._is_fitted(stage)]
        return [estimate for _, estimate in fitted if estimate]
