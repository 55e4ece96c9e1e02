"""A language model's first pass over a table: which rows and labels it is asked about, and keeping what it says."""

import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import islice

import numpy as np

from mlcll.asking.choice import Item, Screen, draw_distinct
from mlcll.asking.language_model import LanguageModel, Outcome
from mlcll.asking.session import Session
from mlcll.core.errors import MlcllError
from mlcll.core.seeds import generator
from mlcll.evidence.answers import GUESS_REQUEST, read_answer_table
from mlcll.evidence.log import AnswerLog

_SHORTLIST = 30
_MOST_FAILURES_IN_A_ROW = 8
_RARE_LABEL_POWER = 2  # in drawing rows: how far their likeliest labels stand out


def finished_rows(session: Session, out: AnswerLog, source: str) -> set[int]:
    """Those that the source has replied about, usably or not."""
    file = read_answer_table(out.path, "id", None, are_guesses=True)
    lines = [*file.answers, *file.skips]
    if any(not own.request.startswith(GUESS_REQUEST) for own in lines):
        raise MlcllError(f"{out.path} holds lines that mlcll guess did not write; give --out a new name")
    rows = (session.rows.locate(own.id, session.data.labels[0]) for own in lines if own.source == source)
    return {int(session.rows.firsts[cell[0]]) for cell in rows if cell}


def screens_to_guess(session: Session, done: set[int], count: int | None, seed: int) -> list[Screen]:
    """Rows that bring `done` up to `count`, each with its likeliest labels. Every label gets its probable rows."""
    fit = session.snapshot
    rows, stand_out = fit.learner.rows, fit.probabilities.astype(float) ** _RARE_LABEL_POWER + 1e-12
    weights = (stand_out / stand_out.sum(0)).mean(1) + 1 / len(rows)
    order = draw_distinct(weights * (session.rows.firsts[rows] == rows), len(rows), generator(seed, "guessed rows"))
    places = [place for place in order.tolist() if rows[place] not in done][: max((count or len(rows)) - len(done), 0)]
    shortlists = np.sort(np.argsort(-fit.probabilities[places])[:, :_SHORTLIST])
    return [
        [Item(int(rows[place]), j) for j in labels] for place, labels in zip(places, shortlists.tolist(), strict=True)
    ]


@dataclass
class Tally:
    guessed: int = 0
    unusable: int = 0
    failed: int = 0
    tokens_read: int = 0
    tokens_written: int = 0
    last_failure: str = ""

    def add(self, outcome: Outcome) -> None:
        self.guessed += outcome.labels is not None
        self.unusable += outcome.labels is None and not outcome.failure
        self.failed += bool(outcome.failure)
        self.tokens_read, self.tokens_written = (
            self.tokens_read + outcome.tokens[0],
            self.tokens_written + outcome.tokens[1],
        )
        self.last_failure = outcome.failure or self.last_failure


def _keep(session: Session, out: AnswerLog, screen: Screen, outcome: Outcome, source: str) -> None:
    """An unusable reply is kept as a skip, so that it is not paid for twice."""
    lines = []
    for item in screen[: 1 if outcome.labels is None else None]:
        label = session.data.labels[item.label]
        word = "skip" if outcome.labels is None else "yes" if label in outcome.labels else "no"
        details = {"answer": word, "source": source, "request": GUESS_REQUEST + uuid.uuid4().hex[:16]}
        lines.append(session.rows.log_cells(item.row, item.label) | details)
    out.append(lines)


def guess(
    session: Session, model: LanguageModel, screens: Sequence[Screen], out: AnswerLog, workers: int
) -> Iterator[Outcome]:
    """Each outcome, once it is on disk."""
    waiting, running, failures = iter(screens), dict[Future[Outcome], Screen](), 0

    def call(screen: Screen) -> Outcome:
        if not (outcome := model.ask(list(map(session.rows.question, screen)))).failure:
            _keep(session, out, screen, outcome, model.name)  # here, so that an interruption loses no finished call
        return outcome

    with ThreadPoolExecutor(workers) as pool:
        while running := running | {pool.submit(call, own): own for own in islice(waiting, workers - len(running))}:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                del running[future]
                yield (outcome := future.result())
                if (failures := failures + 1 if outcome.failure else 0) >= _MOST_FAILURES_IN_A_ROW:
                    raise MlcllError(
                        f"{failures} calls to {model.url} failed in a row ({outcome.failure}); run it again to go on"
                    )
