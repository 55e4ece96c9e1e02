"""What the pages on progress and on labels show."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import urlencode

import numpy as np

from mlcll.asking.choice import Item
from mlcll.asking.session import Session
from mlcll.core.templates import Chart
from mlcll.evidence.judgements import Reply
from mlcll.validation.estimate import FEWEST_SPOT_CHECKS, Estimate

_TOP_ROWS = 5
_ANSWERS_A_PAGE = 25
_EXCERPT = 240
_DOUBTFUL = 10
_SOURCES = 50


class AnswerFilter(NamedTuple):
    """Picks among the logged answers."""

    label: int | None
    words: str  # each must be in the row's id or cells, the label, the answer or its source
    page: int

    def link(self, page: int) -> str:
        values = {"label": self.label, "find": self.words or None, "page": page}
        return f"?{urlencode({name: own for name, own in values.items() if own is not None})}#answers"


def _chart(curve: Sequence[Estimate], metric: str) -> Chart:
    most = max(curve[-1].answers, 1)
    step = next(n * 10**power for power in range(12) for n in (1, 2, 5) if 5 * n * 10**power >= most)
    line, lows, highs = ([(point.answers / most, getattr(point, metric)[j]) for point in curve] for j in range(3))
    spoken = ", ".join(f"{getattr(point, metric)} at {point.answers}" for point in curve)
    ticks = [(answers / most, str(answers)) for answers in range(0, most + 1, step)]
    title = f"{metric.capitalize()} by the number of answers: {spoken}"
    return Chart(title, "answers", ticks, {metric: line}, lows + highs[::-1])


def _excerpt(session: Session, row: int) -> dict[str, Any]:
    question = session.rows.question(Item(row, 0))
    kinds = session.rows.kinds
    texts = [cell for name, cell in question.cells.items() if kinds[name] == "text"]
    text = " · ".join(filter(str.strip, texts)) if texts else question.text.replace("\n", " · ")
    pictures = [name for name in kinds if session.rows.picture(row, name)]
    text = text[:_EXCERPT] + "…" * (len(text) > _EXCERPT)
    return {"row": row, "id": question.id, "text": text, "pictures": pictures[:1]}


def _answer(session: Session, reply: Reply) -> dict[str, Any]:
    return reply._asdict() | _excerpt(session, reply.row) | {"label": session.data.labels[reply.label]}


def _labels(session: Session, counts: Counter[tuple[int, str]], estimate: Estimate | None) -> list[dict[str, Any]]:
    fit = session.snapshot
    data = session.data
    labels = []
    probabilities = fit.probabilities
    own_yes, own_no = (part.sum(0) for part in data.table.evidence.answer_counts())
    for j, name in enumerate(data.labels):
        best = np.argpartition(-probabilities[:, j], min(_TOP_ROWS, len(probabilities) - 1))[:_TOP_ROWS]
        top = [
            _excerpt(session, int(fit.learner.rows[place])) | {"probability": float(probabilities[place, j])}
            for place in sorted(best, key=lambda place: -probabilities[place, j])
        ]
        tally = {"yes": counts[j, "yes"] + int(own_yes[j]), "no": counts[j, "no"] + int(own_no[j])}
        described = {"number": j, "name": name, "description": data.descriptions[j], "top": top}
        labels.append(described | tally | {"estimate": estimate and estimate.by_label[name]})
    return labels


def _matching(session: Session, replies: Sequence[Reply], wanted: AnswerFilter) -> list[Reply]:
    def has_words(reply: Reply) -> bool:
        question = session.rows.question(Item(reply.row, reply.label))
        text = " ".join([question.id, question.label, reply.word, reply.source, *question.cells.values()]).casefold()
        return all(word in text for word in words)

    words = wanted.words.casefold().split()
    return [reply for reply in replies if wanted.label in (None, reply.label) and (not words or has_words(reply))]


def progress(session: Session, wanted: AnswerFilter) -> dict[str, Any]:
    """The template's values. The logged answers come latest first."""
    replies = session.replies
    logged = session.logged
    review = session.last_review
    estimate = review and review.estimate
    by_request = {(own.request, *own[:2]): own for own in logged}
    curve = [own for own in session.curve.estimates(session.answers) if estimate and own.answers < estimate.answers]
    doubtful = (by_request.get((own.request, own.row, own.label)) for own in (review.doubtful if review else ()))
    shown = _matching(session, logged[::-1], wanted)
    pages = max(1, math.ceil(len(shown) / _ANSWERS_A_PAGE))
    page = min(max(wanted.page, 1), pages)
    sources = review.sources if review else []
    return {
        "words": Counter(reply.word for reply in replies),
        "spot_checks": sum(1 for reply in replies if reply.one_in and reply.word != "skip"),
        "fewest_spot_checks": FEWEST_SPOT_CHECKS,
        "estimate": estimate,
        "charts": {metric: _chart([*curve, estimate], metric) for metric in ("precision", "recall") if estimate},
        "labels": _labels(session, Counter((reply.label, reply.word) for reply in replies), estimate),
        "sources": sources[:_SOURCES] if len(sources) > 1 or any(own.kind == "guesses" for own in sources) else [],
        "doubtful": [_answer(session, reply) for reply in doubtful if reply][:_DOUBTFUL],
        "answers": [_answer(session, own) for own in shown[(page - 1) * _ANSWERS_A_PAGE : page * _ANSWERS_A_PAGE]],
        "elsewhere": len(replies) - len(logged),
        "wanted": wanted._replace(page=page),
        "pages": pages,
    }


def labels_page(session: Session) -> dict[str, Any]:
    data = session.data
    topics = [
        {"words": own.words, "size": len(own.rows), "rows": [_excerpt(session, row) for row in own.rows[:_TOP_ROWS]]}
        for own in (session.new_topics if session.backlog.is_done else ())
    ]
    latest = str(data.cells.sheets[-1].path).replace("\\", "/").rpartition("/")[2] * (len(data.cells.sheets) > 1)
    labels = list(zip(data.labels, data.descriptions, strict=True))
    return {"labels": labels, "retired": data.lineage.retired, "topics": topics, "latest": latest}
