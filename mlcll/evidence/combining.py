"""Reconciling several files of answers, so that copies count once and undone changes of labels leave no answers."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import count

from mlcll.core.errors import warn
from mlcll.evidence.answer_file import UNDONE, Answer, AnswerFile
from mlcll.tables.cells import name_key


def reconcile_files(files: Sequence[AnswerFile]) -> None:
    """Remove from the files, in place, whatever should not count."""
    _drop_copied_lines(files)
    _drop_repeated_annotations(files)
    _drop_undone_labels(files)


def _drop_copied_lines(files: Sequence[AnswerFile]) -> None:
    """Drop the copies where a whole file was pasted or given twice. A single repeated answer is a second judgement."""
    earlier_files: set[tuple[int, ...]] = set()
    for file in files:
        counts = Counter(file.lines)
        copies = math.gcd(*counts.values()) if len(counts) > 1 else 1
        if copies > 1:
            warn(f"{file.path}: every line is there {copies} times; the copies were left out")
            times_seen = {line: count() for line in counts}
            file.keep([next(times_seen[line]) < counts[line] // copies for line in file.lines])
        if len(counts) > 1 and tuple(file.lines) in earlier_files:
            warn(f"{file.path}: it repeats an earlier file of answers and was left out")
            file.keep([False] * len(file.lines))
        earlier_files.add(tuple(file.lines))


def _drop_repeated_annotations(files: Sequence[AnswerFile]) -> None:
    """Where exports overlap, keep each annotation only as the last export has it."""
    seen: set[tuple[str, str]] = set()
    for file in reversed(files):
        latest = {(whole.id, whole.annotation): whole for whole in file.sets}
        kept = [whole for key, whole in latest.items() if key not in seen]
        if len(kept) < len(file.sets):
            warn(f"{file.path}: {len(file.sets) - len(kept)} annotations were exported twice, and count once")
        file.sets = kept
        seen.update(latest)


def _drop_undone_labels(files: Sequence[AnswerFile]) -> None:
    """Drop the labels that a merge or a split made before it was taken back, and the replies about them."""
    undone = [
        (version, marker.revision)
        for file in files
        for marker, versions in file.versions.items()
        if marker.name == UNDONE
        for version in versions
    ]
    if not undone:
        return

    def still_holds(answer: Answer) -> bool:
        name = name_key(answer.label)
        revision = answer.revision or 0
        return not any(version.name == name and version.revision <= revision < end for version, end in undone)

    undone_versions = {version for version, _ in undone}
    for file in files:
        file.keep(list(map(still_holds, file.answers)))
        file.skips = list(filter(still_holds, file.skips))
        # The marker of an undone change stays, without its parts, so that its revision is never used again.
        file.versions = {
            version: () if version.name == UNDONE else parts
            for version, parts in file.versions.items()
            if version not in undone_versions
        }
