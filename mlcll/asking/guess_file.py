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

_DIGEST_MARK = "@"  # in a line's request name, it comes before a hash of the cells that were sent


class GuessFile:
    """The lines of one source. A call that gave no guess is kept as a skip, so that its row is tried after the others.

    Attributes:
        settled: By row, the current labels that it has a guess for. A row whose cells have changed has none.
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
        """Group this source's lines by their id, and pair each group with its row. Unknown ids are left out."""
        by_id = defaultdict(list)
        for line in lines:
            if line.source == self._source:
                by_id[line.id].append(line)
        groups = []
        for row_id, lines_of_id in by_id.items():
            if cell := self._rows.locate(row_id, self._data.labels[0]):
                groups.append((int(self._rows.firsts[cell[0]]), lines_of_id))
        return groups

    def _digest(self, row: int) -> str:
        hashes = sorted(fingerprint(self._rows.cells(row).values()).split())
        return hashlib.blake2b(" ".join(hashes).encode(), digest_size=4).hexdigest()

    def _is_unchanged(self, row: int, line: Answer) -> bool:
        if digest := line.request.partition(_DIGEST_MARK)[2]:
            return digest == self._digest(row)
        return still_fits(line.fingerprint, (column[row] for column in self._data.cells.by_column))

    def _labels_settled_by(self, lines: Sequence[Answer]) -> set[int]:
        """Return the labels that these lines cover. A guess outlasts a rename or a merge, and a no a split too."""
        lineage = self._data.lineage
        said = [(version, bool(line.is_yes)) for line in lines if (version := lineage.find(line.label))]
        carried_labels = {label for _, label, _ in lineage.carry(said).answers}
        cells = [self._rows.locate(line.id, line.label) for line in lines]
        return carried_labels | {label for _, label in filter(None, cells)}

    def keep(self, screen: Screen, labels: Collection[str] | None) -> None:
        """Write down one call. `labels` are those that the model said apply, or None if it gave no guess."""
        if labels is None:
            words = {screen[0]: "skip"}
        else:
            words = {item: "yes" if self._data.labels[item.label] in labels else "no" for item in screen}
        digest = self._digest(screen[0].row)
        lines = []
        for item, word in words.items():
            request = f"{GUESS_REQUEST}{uuid.uuid4().hex[:16]}{_DIGEST_MARK}{digest}"
            details = {"answer": word, "source": self._source, "request": request}
            lines.append(self._rows.log_cells(item.row, item.label) | details)
        self._log.append(lines)
