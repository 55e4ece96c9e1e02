"""Files of answers whose lines were recorded because of their value, such as an application's log of edits.

Such a log has a yes for each label that someone added, and no line for the labels that they rightly left out. So where
the other evidence makes a label unlikely, nearly all of its lines say yes. A log of removals is the reverse.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from mlcll.core.errors import MlcllError, warn
from mlcll.evidence.judgements import Judgements, Kind
from mlcll.tagger.first_fit import first_probabilities, rows_for_first_fit
from mlcll.tagger.training_data import TrainingData

_FEWEST_ANSWERS = 20
_FEWEST_SURPRISES = 10
_NOES_OF_A_QUESTIONNAIRE = 2  # noes for each row; people remove fewer wrong labels than that
_UNLIKELY = 0.15
_LIKELY = 0.6
_NEARLY_ALL = 0.8


class _Group(NamedTuple):
    """The answers of some sources in one file."""

    file: int
    sources: frozenset[str]

    def holds(self, record: Judgements) -> np.ndarray:
        """Return a flag for each of the record's entries: whether it is of this group."""
        entries = record.entries
        sources = [j for j, name in enumerate(record.sources) if name in self.sources]
        return np.asarray((entries["file"] == self.file) & np.isin(entries["source"], sources))

    def answers(self, record: Judgements) -> np.ndarray:
        return record.where(self.holds(record)).answers


def _suspects(record: Judgements) -> Iterator[_Group]:
    """Yield the groups of answers that could be a log of edits. Sources with few answers make one group."""
    answers = record.answers
    for file in np.setdiff1d(answers["file"], [0]).tolist():
        sources, counts = np.unique(answers["source"][answers["file"] == file], return_counts=True)
        has_many = counts >= _FEWEST_ANSWERS
        alone = [[source] for source in sources[has_many].tolist()]
        for members in [*alone, sources[~has_many].tolist()]:
            group = _Group(file, frozenset(record.sources[source] for source in members))
            group_answers = group.answers(record)
            n_noes = (group_answers["value"] == 0).sum()
            is_questionnaire = n_noes >= _NOES_OF_A_QUESTIONNAIRE * len(np.unique(group_answers["row"]))
            if len(group_answers) >= _FEWEST_ANSWERS and not is_questionnaire:
                yield group


def _is_one_sided(answers: np.ndarray, probabilities: np.ndarray, rest_on_people: bool) -> bool:
    """Return whether nearly all answers say yes where a label is unlikely, or no where it is likely.

    Misleading descriptions make false labels likely, so noes count only if the probabilities `rest_on_people`.
    """

    def are_nearly_all(is_surprising: np.ndarray) -> bool:
        return bool(is_surprising.sum() >= _FEWEST_SURPRISES and is_surprising.mean() >= _NEARLY_ALL)

    expected = probabilities[answers["row"], answers["label"]]
    is_yes = answers["value"] == 1
    if are_nearly_all(is_yes[expected < _UNLIKELY]):
        return True
    return rest_on_people and are_nearly_all(~is_yes[expected > _LIKELY])


def _without(record: Judgements, groups: list[_Group]) -> Judgements:
    return record.where(~np.any([group.holds(record) for group in groups], axis=0))


def _as_named(record: Judgements, group: _Group) -> Judgements:
    entries = record.entries.copy()
    entries["kind"][group.holds(record) & (entries["value"] == 1)] = Kind.NAMED
    return dataclasses.replace(record, entries=entries)


def _changed(data: TrainingData, change: Callable[[Judgements], Judgements]) -> TrainingData:
    record = change(data.judgements)
    parts = data.parts
    if parts:
        replies = (*record.replies(is_logged=True), *record.replies(is_logged=False))
        parts = dataclasses.replace(parts, record=change(parts.record), replies=replies)
    return dataclasses.replace(data, judgements=record, parts=parts)


def _describe(data: TrainingData, group: _Group) -> str:
    source = data.options.answers[group.file - 1]
    name = f"table {group.file} of the answers" if hasattr(source, "itertuples") else str(source)
    person, *others = group.sources
    return f"{name}: the answers of {person!r}" if person and not others else f"{name}: the answers"


def _allowed_for(data: TrainingData, group: _Group) -> TrainingData:
    """Return the data with a one-sided group turned into named labels if it is all yes, or else left out."""
    answers = group.answers(data.learned_record)
    subject = _describe(data, group)
    if answers["value"].all():
        warn(f"{subject} are all yes, so the noes were presumably not kept: they count as named labels")
        return _changed(data, lambda record: _as_named(record, group))
    cause = (
        f"{subject} look like a log of edits, or have yes and no the wrong way round: they contradict the other "
        "evidence nearly wherever it is clear. Give an application's log to --feedback, with the columns id, shown and "
        "final. If they answer questions that came first, give --trust-marks"
    )
    data = _changed(data, lambda record: _without(record, [group]))
    if not data.learned_record.evidence.informed.any():
        raise MlcllError(cause)
    warn(f"{cause}. They were left out")
    return dataclasses.replace(data, left_out=(*data.left_out, ("edits, which belong in --feedback", len(answers))))


def without_one_sided_answers(
    data: TrainingData, seed: int, encode: Callable[[np.ndarray], None] = lambda rows: None
) -> TrainingData:
    """Turn files of yeses into named labels, and leave out logs of edits. `encode` fills in deferred vectors."""
    record = data.learned_record
    # If all the answers say the same, the learner and the vetting of marks know what to make of them.
    if data.options.trust_marks or len(np.unique(record.answers["value"])) < 2:
        return data
    groups = list(_suspects(record))
    if not groups:
        return data
    others = _without(record, groups)
    # Marks and guesses can point the wrong way, and it takes answers to show it.
    table = data.table_of(others.where(~np.isin(others.entries["kind"], (Kind.MARK, Kind.GUESS))))
    suspect_rows = np.concatenate([group.answers(record)["row"] for group in groups])
    rows = rows_for_first_fit(table, suspect_rows, seed)
    encode(rows)
    probabilities = first_probabilities(table, rows, seed)
    for group in groups:
        if _is_one_sided(group.answers(record), probabilities, bool(table.evidence.informed.any())):
            data = _allowed_for(data, group)
    return data
