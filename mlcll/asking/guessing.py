"""A language model's first pass over a table: which rows and labels it is asked about, and when to give up."""

from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from mlcll.asking.choice import Item, Screen, draw_distinct
from mlcll.asking.guess_file import GuessFile
from mlcll.asking.language_model import Fault, LanguageModel, Outcome
from mlcll.asking.learner import Snapshot
from mlcll.asking.rows import Rows
from mlcll.core.errors import MlcllError
from mlcll.core.seeds import generator

_RARE_LABEL_POWER = 2  # how strongly the draw favours the rows on which some label is likeliest
# A shortlist shifts a little with every new answer, so a row is sent again only if its likeliest labels are missing.
_LABELS_THAT_MUST_BE_SETTLED = 3
_TRIES_BEFORE_OTHER_ROWS = 2  # after so many failures, --count takes another row in this one's place
# So many consecutive faults of a kind stop the run. A rejection costs nothing, so rejections count only until the
# model has replied once.
_MOST_FAULTS = {Fault.UNUSABLE: 8, Fault.REJECTED: 20, Fault.FAILED: 5, Fault.NO_ENDPOINT: 3}


class Plan(NamedTuple):
    screens: list[Screen]
    n_done: int  # rows that need no call


def plan_guesses(
    fit: Snapshot, firsts: np.ndarray, file: GuessFile, count: int | None, n_offered: int, seed: int
) -> Plan:
    """Choose rows to send, so that `count` are done in all, and offer each its `n_offered` likeliest labels.

    Rows are drawn so that every label, however rare, gets the rows on which it is probable.
    """
    rows = fit.learner.rows
    sharpened = fit.probabilities.astype(float) ** _RARE_LABEL_POWER + 1e-12
    weights = (sharpened / sharpened.sum(0)).mean(1) + 1 / len(rows)
    drawn = draw_distinct(weights * (firsts[rows] == rows), len(rows), generator(seed, "guessed rows")).tolist()
    likeliest = np.argsort(-fit.probabilities)[:, :n_offered]
    needed = likeliest if n_offered >= fit.probabilities.shape[1] else likeliest[:, :_LABELS_THAT_MUST_BE_SETTLED]
    unfinished = [
        place for place in drawn if not file.settled.get(rows[place], set()).issuperset(needed[place].tolist())
    ]
    n_done = len(drawn) - len(unfinished)

    def priority(place: int) -> tuple[bool, bool]:
        """Rows that are partly done come first, and rows that keep failing come last."""
        return file.failures[rows[place]] >= _TRIES_BEFORE_OTHER_ROWS, rows[place] not in file.settled

    chosen = sorted(unfinished, key=priority)[: max((count or len(rows)) - n_done, 0)]
    chosen.sort(key=lambda place: file.failures[rows[place]])
    screens = [[Item(int(rows[place]), label) for label in sorted(likeliest[place].tolist())] for place in chosen]
    return Plan(screens, n_done)


@dataclass
class Tally:
    """The totals of a run, for its closing message."""

    guessed: int = 0
    tokens_read: int = 0
    tokens_written: int = 0
    unfinished: int = 0
    last_cause: str = ""

    def add(self, outcome: Outcome) -> None:
        self.tokens_read += outcome.tokens[0]
        self.tokens_written += outcome.tokens[1]
        if outcome.fault:
            self.unfinished += 1
            self.last_cause = outcome.cause
        else:
            self.guessed += 1


def guess(
    rows: Rows, model: LanguageModel, screens: Sequence[Screen], file: GuessFile, workers: int
) -> Iterator[Outcome]:
    """Yield each call's outcome once it is on disk. Calls go one at a time until one has given a guess."""
    waiting = iter(screens)
    running: set[Future[Outcome]] = set()
    faults_in_a_row: Counter[Fault] = Counter()
    at_a_time = 1

    def call(screen: Screen) -> Outcome:
        outcome = model.ask(list(map(rows.question, screen)))
        if outcome.fault != Fault.NO_ENDPOINT:  # kept here, so that an interruption loses no finished call
            file.keep(screen, None if outcome.fault else outcome.value)
        return outcome

    with ThreadPoolExecutor(workers) as pool:
        while True:
            running |= {pool.submit(call, screen) for screen in islice(waiting, at_a_time - len(running))}
            if not running:
                return
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            for outcome in map(Future.result, finished):
                yield outcome
                if not outcome.fault:
                    faults_in_a_row.clear()
                    at_a_time = workers
                elif not (outcome.fault == Fault.REJECTED and model.has_replied):
                    faults_in_a_row[outcome.fault] += 1
                    if faults_in_a_row[outcome.fault] >= _MOST_FAULTS[outcome.fault]:
                        raise MlcllError(
                            f"{faults_in_a_row.total()} calls to {model.url} in a row gave no guess, so no more were "
                            f"made. Run it again to go on. The last: {outcome.cause}"
                        )
