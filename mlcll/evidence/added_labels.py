"""Finding the labels that a person added to screens, in lines that do not say so, such as a log's before version 3.

Such lines hold a screen's questions, and then the added labels, which are all yeses.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from mlcll.evidence.withdrawals import Line

_NEARBY_SCREENS = 15
_FEWEST_SCREENS = 5
# Most screens have the usual size, and the last question of many of them gets a no.
_FULL_SHARE = 0.8
_ENDS_IN_NO_SHARE = 0.4


def _screens(lines: Sequence[Line]) -> list[list[Line]]:
    # The page gives a screen's lines one time, and names that rise.
    ordered = sorted(lines, key=lambda line: (line.time, line.request if line.time and "-" in line.request else ""))
    runs = groupby(ordered, key=lambda line: (line.id, line.word in ("yes", "no")))
    return [list(run) for (_, is_answer), run in runs if is_answer]


def added_lines(lines: Sequence[Line]) -> Iterator[int]:
    """Among one person's lines, the numbers of the yeses that go beyond the usual size of the screens around them."""
    screens = _screens(lines)
    if len(screens) < _FEWEST_SCREENS:
        return
    sizes = np.array(list(map(len, screens)))
    last_noes = np.array([max((j for j, line in enumerate(own, 1) if line.word == "no"), default=0) for own in screens])
    for place in np.flatnonzero((sizes > last_noes) & (sizes > 2)).tolist():
        nearby = slice(max(place - _NEARBY_SCREENS, 0), place + _NEARBY_SCREENS + 1)
        usual = int(np.quantile(last_noes[nearby], _FULL_SHARE, method="higher"))
        is_regular = (sizes[nearby] >= usual).mean() >= _FULL_SHARE
        if usual > 1 and is_regular and (last_noes[nearby] == usual).mean() >= _ENDS_IN_NO_SHARE:
            yield from (line.number for line in screens[place][max(usual, last_noes[place]) :])
