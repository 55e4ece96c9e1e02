"""The file that `mlcll guess` continues: what each call said, and so which rows are still to be sent."""

import hashlib
import uuid
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from mlcll.asking.choice import Screen
from mlcll.asking.rows import Rows
from mlcll.core.errors import MlcllError
from mlcll.evidence.answer_file import Answer
from mlcll.evidence.answers import GUESS_REQUEST
from mlcll.evidence.fingerprints import fingerprint, still_fits
from mlcll.evidence.guesses import read_guess_lines
from mlcll.evidence.log import AnswerLog
from mlcll.tagger.training_data import TrainingData

_DIGEST_MARK = "@"  # in a line's name, before a hash of the cells that were sent


class GuessFile:
    """One source's lines. A call that gave no guess is kept as a skip, only so that its row is tried after the others.

    Attributes:
        settled: By row, the labels of today that its last call has a guess for. A row that has changed has none.
        failures: By row, how many calls gave no guess.
    """

    def __init__(self, log: AnswerLog, source: str, data: TrainingData, rows: Rows) -> None:
        self._log = log
        self._source = source
        self._data = data
        self._rows = rows
        file = read_guess_lines(log.path, "id", None)
        if any(not line.request.startswith(GUESS_REQUEST) for line in (*file.answers, *file.skips)):
            raise MlcllError(f"{log.path} holds lines that mlcll guess did not write; give --out a new name")
        self.settled: dict[int, set[int]] = defaultdict(set)
        for row, lines in self._by_row(file.answers):
            if self._is_unchanged(row, lines[0]):
                self.settled[row] |= self._labels_settled_by(lines)
        self.failures = Counter({row: len(lines) for row, lines in self._by_row(file.skips)})

    def _by_row(self, lines: Sequence[Answer]) -> list[tuple[int, list[Answer]]]:
        by_id = defaultdict(list)
        for line in (line for line in lines if line.source == self._source):
            by_id[line.id].append(line)
        cells = ((self._rows.locate(row_id, self._data.labels[0]), of_id) for row_id, of_id in by_id.items())
        return [(int(self._rows.firsts[cell[0]]), of_id) for cell, of_id in cells if cell]

    def _digest(self, row: int) -> str:
        hashes = sorted(fingerprint(self._rows.cells(row).values()).split())
        return hashlib.blake2b(" ".join(hashes).encode(), digest_size=4).hexdigest()

    def _is_unchanged(self, row: int, line: Answer) -> bool:
        if digest := line.request.partition(_DIGEST_MARK)[2]:
            return digest == self._digest(row)
        return still_fits(line.fingerprint, (column[row] for column in self._data.cells.by_column))

    def _labels_settled_by(self, lines: Sequence[Answer]) -> set[int]:
        """A guess holds after a rename or a merge, and a no after a split too."""
        lineage = self._data.lineage
        said = [(version, bool(line.is_yes)) for line in lines if (version := lineage.find(line.label))]
        named = (self._rows.locate(line.id, line.label) for line in lines)
        return {label for _, label, _ in lineage.carry(said).answers} | {cell[1] for cell in named if cell}

    def keep(self, screen: Screen, labels: Collection[str] | None) -> None:
        """`labels` are those that apply, or None if the call gave no guess."""
        lines = []
        digest = self._digest(screen[0].row)
        for item in screen[:1] if labels is None else screen:
            word = "skip" if labels is None else "yes" if self._data.labels[item.label] in labels else "no"
            name = f"{GUESS_REQUEST}{uuid.uuid4().hex[:16]}{_DIGEST_MARK}{digest}"
            details = {"answer": word, "source": self._source, "request": name}
            lines.append(self._rows.log_cells(item.row, item.label) | details)
        self._log.append(lines)
