"""From the answers in the files to the replies that stand: one for each person, row and label of today.

A fit and the running page both come here, so the page holds what a restart would read.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mlcll.evidence.answer_file import MADE_UP_NAME, WORDS, Answer, Version, seconds
from mlcll.evidence.judgements import Reply
from mlcll.evidence.lineage import Lineage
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
        """Return it as a reply about a label of today. `is_same` says that the label means just what was asked."""
        answer = self.answer
        is_same = is_same and not self.is_narrowed
        return Reply(
            self.row,
            label,
            WORDS[answer.is_yes],
            one_in=answer.one_in if is_same else 0,
            request=answer.request,
            source=answer.source,
            is_added=answer.is_added,
            is_carried=not is_same,
            is_wider=is_wider,
            file=self.file if answer.revision is None else 0,
        )


Placed = tuple[int, Located]  # an answer, after its position among all the answers


def _turn(placed: Placed) -> tuple[bool, bool, float, int]:
    """Return a sort key by which later answers replace earlier ones.

    Any answer ranks above a skip. A sheet has no times, so it comes before a log.
    """
    answer = placed[1].answer
    return answer.is_yes is not None, answer.revision is not None, seconds(answer.time) or 0, placed[0]


def _may_replace(later: Located, earlier: Located) -> bool:
    """Return whether one answer can replace another of the same source.

    Only an answer that mlcll asked for can. In a user's table, one name or none may stand for a whole crowd.
    """
    if later.answer.revision is None or later.person:
        return later.answer.revision is not None
    is_in_one_log = later.file == earlier.file and bool(later.answer.time and earlier.answer.time)
    return is_in_one_log and (later.answer.is_from_one_person or later.version != earlier.version)


def _left_of(earlier: Located, later: Located, lineage: Lineage, was_refused: bool) -> list[Located]:
    """Return what remains of an earlier answer after a later one.

    `was_refused` says that earlier noes covered the whole of the later answer's label.
    """
    is_wider = lineage.contains(earlier.version, later.version)
    is_narrower = lineage.contains(later.version, earlier.version)
    words = WORDS[earlier.answer.is_yes], WORDS[later.answer.is_yes]
    if is_narrower and (is_wider or words == ("yes", "no") or (words == ("no", "yes") and was_refused)):
        return []
    if is_wider and words == ("no", "yes"):
        return [
            earlier._replace(version=part, is_narrowed=True) for part in lineage.rest(earlier.version, later.version)
        ]
    return [earlier]


def _latest(answers: Sequence[Placed], lineage: Lineage) -> list[Placed]:
    """Return what remains of one person's answers once each has replaced the earlier ones that it overrules."""
    standing: list[Placed] = []
    for place, later in sorted(answers, key=_turn):
        refused = {earlier.version for _, earlier in standing if earlier.answer.is_yes is False}
        was_refused = lineage.is_refused(later.version, refused)
        remaining = []
        for earlier_place, earlier in standing:
            remains = _left_of(earlier, later, lineage, was_refused) if _may_replace(later, earlier) else [earlier]
            remaining += [(earlier_place, located) for located in remains]
        standing = [*remaining, (place, later)]
    return standing


def _about_today(answers: Sequence[Placed], lineage: Lineage) -> Iterator[tuple[Placed, Reply]]:
    """Yield the replies about today's labels that follow from the answers, each after its answer."""
    earlier = []
    for placed in answers:
        if (label := lineage.number(placed[1].version)) is not None:
            yield placed, placed[1].reply(label)
        elif lineage.keeps_both_replies(placed[1].version):
            earlier.append(placed)
    if earlier:
        carried = lineage.carry([(located.version, located.answer.is_yes) for _, located in earlier])
        yield from ((earlier[j], earlier[j][1].reply(label, is_same)) for j, label, is_same in carried.answers)
        yield from ((earlier[j], earlier[j][1].reply(label, False, True)) for label, j in carried.unsure.items())


def _of_one_person(answers: Sequence[Placed], lineage: Lineage) -> Iterator[tuple[int, Reply]]:
    """Yield the standing replies from one person's answers about one row and one family of labels."""
    can_replace = len(answers) > 1 and any(located.answer.revision is not None for _, located in answers)
    replies = list(_about_today(_latest(answers, lineage) if can_replace else answers, lineage))
    for placed, reply in replies:
        # After a merge, answers about different labels can be about the same one.
        rivals = (rival for rival, other in replies if other.label == reply.label and not other.is_wider)
        is_replaced = can_replace and any(
            _turn(rival) > _turn(placed) and _may_replace(rival[1], placed[1]) for rival in rivals
        )
        if reply.is_wider or not is_replaced:
            yield placed[0], reply


def standing_replies(located: Sequence[Located], lineage: Lineage) -> list[tuple[int, Reply]]:
    """Return the standing replies in order, each after the position of the answer that it comes from."""
    answered = {(entry.row, entry.version) for entry in located if entry.answer.is_yes is not None}
    groups = defaultdict(list)
    for place, entry in enumerate(located):
        is_blank = entry.answer.is_yes is None and entry.answer.request[:1] in ("", MADE_UP_NAME)
        if not (is_blank and (entry.row, entry.version) in answered):
            groups[entry.row, entry.person, lineage.family(entry.version)].append((place, entry))
    return sorted(placed for answers in groups.values() for placed in _of_one_person(answers, lineage))
