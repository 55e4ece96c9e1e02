"""What a change of labels will do to the answers, in words, before it is made."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from mlcll.asking.session import Session
from mlcll.core.errors import listed
from mlcll.evidence.judgements import Reply
from mlcll.evidence.label_edits import LabelEdit
from mlcll.tables.cells import name_key


def _count(number: int, singular: str, plural: str = "") -> str:
    noun = singular if number == 1 else plural or f"{singular}s"
    return f"{number:,} {noun}"


def _answers_about(session: Session, labels: Sequence[str]) -> list[Reply]:
    numbers = set(map(session.rows.label_number, labels))
    return [reply for reply in session.history.answers if reply.label in numbers]


def summary(edit: LabelEdit) -> str:
    """Describe the edit in a few words, such as "rename a to b"."""
    joint = {"rename": " to ", "merge": " into ", "split": " into "}.get(edit.action, "")
    return f"{edit.action} {listed(edit.labels)}{joint}{listed(edit.names)}"


def _consequences_of_merge(answers: Sequence[Reply], n_labels: int) -> str:
    by_person = defaultdict(list)
    for reply in answers:
        by_person[reply.row, name_key(reply.source)].append(reply)
    outcomes = Counter[str]()
    for replies in by_person.values():
        if any(reply.word == "yes" for reply in replies):
            outcomes["yes"] += 1
        elif len({reply.label for reply in replies}) == n_labels:
            outcomes["no"] += 1
        else:
            outcomes["open"] += 1
    kept = f"{_count(outcomes['yes'], 'yes', 'yeses')} and {_count(outcomes['no'], 'no', 'noes')}"
    return (
        f"The merged label will have {kept}. On {_count(outcomes['open'], 'row')} only a part has a no: the model "
        "still learns from it, and the merged label may be asked there."
    )


def consequences(session: Session, edit: LabelEdit) -> str:
    """Say what the edit will do to the answers. The text is empty if it touches none."""
    if edit.action in ("add", "describe", "restore"):
        return ""
    answers = _answers_about(session, edit.labels)
    words = Counter(reply.word for reply in answers)
    total = _count(len(answers), "answer")
    return {
        "rename": f"It keeps its {total}.",
        "retire": f"It will no longer be asked or predicted. The log keeps its {total}, in case you restore it.",
        "merge": _consequences_of_merge(answers, len(edit.labels)),
        "split": f"Each part keeps the {_count(words['no'], 'no', 'noes')}, and is asked again for the "
        f"{_count(words['yes'], 'yes', 'yeses')}. Each gets the label's keywords and other cells.",
    }[edit.action]


def consequences_of_undo(session: Session, edit: LabelEdit) -> str:
    """Say what taking the edit back will do to the answers."""
    if edit.action == "add" and (answers := _answers_about(session, edit.names)):
        return f"The label is retired, and the log keeps its {_count(len(answers), 'answer')}."
    if edit.action not in ("merge", "split"):
        return "Every answer is kept."
    since = sum(not reply.is_carried for reply in _answers_about(session, edit.names))
    return f"The earlier answers count again. It sets aside {_count(since, 'answer')} given about {listed(edit.names)}."
