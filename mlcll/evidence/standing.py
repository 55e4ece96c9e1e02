"""From the answers in the files to the replies that stand: one for each person, row and label of today.

A fit and the running page both come here, so the page holds what a restart would read.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mlcll.evidence.answer_file import WORDS, Answer, Version
from mlcll.evidence.judgements import Reply
from mlcll.evidence.lineage import Lineage
from mlcll.evidence.withdrawals import MADE_UP_NAME, seconds
from mlcll.tables.cells import name_key


class Located(NamedTuple):
    """An answer, with the row and the version of a label that it is about."""

    answer: Answer
    row: int
    version: Version
    file: int  # from 1
    is_narrowed: bool = False  # it was a no to a wider label

    @property
    def person(self) -> str:
        return name_key(self.answer.source)

    def reply(self, label: int, is_same: bool = True, is_wider: bool = False) -> Reply:
        own = self.answer
        is_same = is_same and not self.is_narrowed
        details = own.request, own.source, own.is_added, not is_same, is_wider, self.file * (own.revision is None)
        return Reply(self.row, label, WORDS[own.is_yes], own.one_in * is_same, *details)


Placed = tuple[int, Located]


def _turn(placed: Placed) -> tuple[bool, bool, float, int]:
    """Any answer counts for more than a skip. A sheet has no times, so it comes before a log."""
    answer = placed[1].answer
    return answer.is_yes is not None, answer.revision is not None, seconds(answer.time) or 0, placed[0]


def _may_replace(later: Located, earlier: Located) -> bool:
    """Only what mlcll asked does: in another table, one name or none may stand for a whole crowd."""
    if later.answer.revision is None or later.person:
        return later.answer.revision is not None
    is_in_one_log = later.file == earlier.file and bool(later.answer.time and earlier.answer.time)
    return is_in_one_log and (later.answer.is_from_one_person or later.version != earlier.version)


def _left_of(earlier: Located, later: Located, lineage: Lineage, was_refused: bool) -> list[Located]:
    """What a later answer leaves of an earlier one. `was_refused` says that earlier noes covered all of its label."""
    is_wider = lineage.contains(earlier.version, later.version)
    is_narrower = lineage.contains(later.version, earlier.version)
    words = WORDS[earlier.answer.is_yes], WORDS[later.answer.is_yes]
    if is_narrower and (is_wider or words == ("yes", "no") or (words == ("no", "yes") and was_refused)):
        return []
    if is_wider and words == ("no", "yes"):
        return [earlier._replace(version=own, is_narrowed=True) for own in lineage.rest(earlier.version, later.version)]
    return [earlier]


def _latest(answers: Sequence[Placed], lineage: Lineage) -> list[Placed]:
    standing: list[Placed] = []
    for place, later in sorted(answers, key=_turn):
        was_refused = lineage.is_refused(
            later.version, {own.version for _, own in standing if own.answer.is_yes is False}
        )
        standing = [
            (number, left)
            for number, own in standing
            for left in (_left_of(own, later, lineage, was_refused) if _may_replace(later, own) else [own])
        ] + [(place, later)]
    return standing


def _about_today(answers: Sequence[Placed], lineage: Lineage) -> Iterator[tuple[Placed, Reply]]:
    earlier = []
    for placed in answers:
        if (label := lineage.number(placed[1].version)) is not None:
            yield placed, placed[1].reply(label)
        elif lineage.keeps_both_replies(placed[1].version):
            earlier.append(placed)
    if earlier:
        carried = lineage.carry([(own.version, own.answer.is_yes) for _, own in earlier])
        yield from ((earlier[j], earlier[j][1].reply(label, is_same)) for j, label, is_same in carried.answers)
        yield from ((earlier[j], earlier[j][1].reply(label, False, True)) for label, j in carried.unsure.items())


def _of_one_person(answers: Sequence[Placed], lineage: Lineage) -> Iterator[tuple[int, Reply]]:
    """About one row, and labels that are related."""
    is_asked = len(answers) > 1 and any(own.answer.revision is not None for _, own in answers)
    replies = list(_about_today(_latest(answers, lineage) if is_asked else answers, lineage))
    for placed, reply in replies:
        # After a merge, answers about different labels can be about one.
        rivals = (other for other, own in replies if own.label == reply.label and not own.is_wider)
        is_replaced = is_asked and any(_turn(own) > _turn(placed) and _may_replace(own[1], placed[1]) for own in rivals)
        if reply.is_wider or not is_replaced:
            yield placed[0], reply


def standing_replies(located: Sequence[Located], lineage: Lineage) -> list[tuple[int, Reply]]:
    """Each with the place of the answer that it comes from, and in that order."""
    answered = {(own.row, own.version) for own in located if own.answer.is_yes is not None}
    groups = defaultdict(list)
    for place, own in enumerate(located):
        is_blank = own.answer.is_yes is None and own.answer.request[:1] in ("", MADE_UP_NAME)
        if not (is_blank and (own.row, own.version) in answered):
            groups[own.row, own.person, lineage.family(own.version)].append((place, own))
    return sorted(placed for answers in groups.values() for placed in _of_one_person(answers, lineage))
