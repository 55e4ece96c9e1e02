"""What the pages on progress and on labels show."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import urlencode

import numpy as np

from mlcll.asking.choice import Item
from mlcll.asking.learner import Snapshot
from mlcll.asking.session import Session
from mlcll.core.templates import Chart
from mlcll.evidence.implied import suggestion_of_exclusive
from mlcll.evidence.judgements import Reply
from mlcll.validation.estimate import FEWEST_SPOT_CHECKS, Estimate
from mlcll.validation.review import Review

_TOP_ROWS = 5  # shown for each label and each topic
_ANSWERS_A_PAGE = 25
_LONGEST_EXCERPT = 240  # characters
_MOST_DOUBTFUL = 10
_MOST_SOURCES = 50


class AnswerFilter(NamedTuple):
    """Which of the logged answers the page on progress lists."""

    label: int | None
    words: str  # each must be in the row's id or cells, the label, the answer or its source
    page: int

    def link(self, page: int) -> str:
        """Return the link to another page of the same answers."""
        query = {"label": self.label, "find": self.words or None, "page": page}
        return f"?{urlencode({name: value for name, value in query.items() if value is not None})}#answers"


def _chart(curve: Sequence[Estimate], metric: str) -> Chart:
    """Chart the estimated precision or recall, with its interval, against the number of answers."""
    most = max(curve[-1].answers, 1)
    round_steps = (digit * 10**power for power in range(12) for digit in (1, 2, 5))
    tick_step = next(step for step in round_steps if 5 * step >= most)
    ticks = [(answers / most, str(answers)) for answers in range(0, most + 1, tick_step)]
    intervals = [(point.answers / most, getattr(point, metric)) for point in curve]
    line = [(x, interval.value) for x, interval in intervals]
    lows = [(x, interval.low) for x, interval in intervals]
    highs = [(x, interval.high) for x, interval in intervals]
    for_screen_readers = ", ".join(f"{getattr(point, metric)} at {point.answers}" for point in curve)
    title = f"{metric.capitalize()} by the number of answers: {for_screen_readers}"
    return Chart(title, "answers", ticks, {metric: line}, lows + highs[::-1])


def _excerpt(session: Session, row: int) -> dict[str, Any]:
    """Return the start of a row's text and its first picture, to show the row in a list."""
    question = session.rows.question(Item(row, 0))
    kinds = session.rows.kinds
    texts = [cell for name, cell in question.cells.items() if kinds[name] == "text"]
    text = " · ".join(filter(str.strip, texts)) if texts else question.text.replace("\n", " · ")
    if len(text) > _LONGEST_EXCERPT:
        text = text[:_LONGEST_EXCERPT] + "…"
    pictures = [name for name in kinds if session.rows.picture(row, name)]
    return {"row": row, "id": question.id, "text": text, "pictures": pictures[:1]}


def _answer(session: Session, reply: Reply) -> dict[str, Any]:
    return reply._asdict() | _excerpt(session, reply.row) | {"label": session.data.labels[reply.label]}


def _top_rows(session: Session, fit: Snapshot, label: int) -> list[dict[str, Any]]:
    """Return excerpts of the rows in play on which the label is most probable."""
    probabilities = fit.probabilities[:, label]
    best = np.argpartition(-probabilities, min(_TOP_ROWS, len(probabilities) - 1))[:_TOP_ROWS]
    return [
        _excerpt(session, int(fit.learner.rows[place])) | {"probability": float(probabilities[place])}
        for place in sorted(best, key=lambda place: -probabilities[place])
    ]


def _labels(session: Session, replies: Sequence[Reply], estimate: Estimate | None) -> list[dict[str, Any]]:
    fit = session.snapshot
    data = session.data
    counts = Counter((reply.label, reply.word) for reply in replies)
    audited_yeses, audited_noes = (by_cell.sum(0) for by_cell in data.table.evidence.answer_counts())
    return [
        {
            "number": label,
            "name": name,
            "description": data.descriptions[label],
            "top": _top_rows(session, fit, label),
            "yes": counts[label, "yes"] + int(audited_yeses[label]),
            "no": counts[label, "no"] + int(audited_noes[label]),
            "estimate": estimate.by_label[name] if estimate else None,
        }
        for label, name in enumerate(data.labels)
    ]


def _matching(session: Session, replies: Sequence[Reply], wanted: AnswerFilter) -> list[Reply]:
    def has_words(reply: Reply) -> bool:
        question = session.rows.question(Item(reply.row, reply.label))
        text = " ".join([question.id, question.label, reply.word, reply.source, *question.cells.values()]).casefold()
        return all(word in text for word in words)

    words = wanted.words.casefold().split()
    return [reply for reply in replies if wanted.label in (None, reply.label) and (not words or has_words(reply))]


def _charts(session: Session, estimate: Estimate) -> dict[str, Chart]:
    stages = session.fitting.curve.estimates(session.history.answers)
    curve = [*(stage for stage in stages if stage.answers < estimate.answers), estimate]
    return {metric: _chart(curve, metric) for metric in ("precision", "recall")}


def _doubtful(review: Review, logged: Sequence[Reply]) -> list[Reply]:
    """Return the answers that are likeliest to be wrong, among those that still stand and can be corrected."""
    standing = {(reply.request, reply.row, reply.label): reply for reply in logged}
    keys = [(answer.request, answer.row, answer.label) for answer in review.doubtful]
    return [standing[key] for key in keys if key in standing][:_MOST_DOUBTFUL]


def progress(session: Session, wanted: AnswerFilter) -> dict[str, Any]:
    """Return the values for the template progress.html. The logged answers come latest first."""
    replies = session.replies
    logged = session.logged
    review = session.fitting.last_review
    estimate = review.estimate if review else None
    doubtful = _doubtful(review, logged) if review else []
    sources = review.sources if review else []
    shows_sources = len(sources) > 1 or any(source.kind == "guesses" for source in sources)

    matching = _matching(session, logged[::-1], wanted)
    pages = max(1, math.ceil(len(matching) / _ANSWERS_A_PAGE))
    page = min(max(wanted.page, 1), pages)
    on_page = matching[(page - 1) * _ANSWERS_A_PAGE : page * _ANSWERS_A_PAGE]
    return {
        "words": Counter(reply.word for reply in replies),
        "spot_checks": sum(1 for reply in replies if reply.one_in and reply.word != "skip"),
        "fewest_spot_checks": FEWEST_SPOT_CHECKS,
        "estimate": estimate,
        "suggestion": suggestion_of_exclusive(session.data.judgements.with_replies(replies), session.data.structure),
        "charts": _charts(session, estimate) if estimate else {},
        "labels": _labels(session, replies, estimate),
        "sources": sources[:_MOST_SOURCES] if shows_sources else [],
        "doubtful": [_answer(session, reply) for reply in doubtful],
        "answers": [_answer(session, reply) for reply in on_page],
        "elsewhere": len(replies) - len(logged),
        "wanted": wanted._replace(page=page),
        "pages": pages,
    }


def labels_page(session: Session) -> dict[str, Any]:
    """Return the values for the template labels.html."""
    data = session.data
    topics = []
    if session.backlog.is_done:
        for topic in session.results.new_topics:
            examples = [_excerpt(session, row) for row in topic.rows[:_TOP_ROWS]]
            topics.append({"words": topic.words, "size": len(topic.rows), "rows": examples})
    latest = ""  # the file name of the last table, if there are several
    if len(data.cells.sheets) > 1:
        latest = str(data.cells.sheets[-1].path).replace("\\", "/").rpartition("/")[2]
    labels = list(zip(data.labels, data.descriptions, strict=True))
    return {"labels": labels, "retired": data.lineage.retired, "topics": topics, "latest": latest}
