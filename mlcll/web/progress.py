"""What the progress page shows."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from mlcll.asking.choice import Item
from mlcll.asking.estimate import FEWEST_SPOT_CHECKS, Estimate
from mlcll.asking.session import Session
from mlcll.core.templates import Chart

_TOP_ROWS, _ANSWERS_A_PAGE, _EXCERPT = 5, 25, 240


def _chart(curve: Sequence[Estimate], metric: str) -> Chart:
    most = max(curve[-1].answers, 1)
    step = next(n * 10**power for power in range(12) for n in (1, 2, 5) if 5 * n * 10**power >= most)
    line, lows, highs = ([(point.answers / most, getattr(point, metric)[j]) for point in curve] for j in range(3))
    spoken = ", ".join(f"{y:.0%} at {x * most:.0f}" for x, y in line)
    ticks = [(answers / most, str(answers)) for answers in range(0, most + 1, step)]
    title = f"{metric.capitalize()} by the number of answers: {spoken}"
    return Chart(title, "answers learned from", ticks, {metric: line}, lows + highs[::-1])


def _excerpt(session: Session, row: int) -> dict[str, Any]:
    question, kinds = session.rows.question(Item(row, 0)), session.rows.kinds
    texts = [cell for name, cell in question.cells.items() if kinds[name] == "text"]
    text = " · ".join(filter(str.strip, texts)) if texts else question.text.replace("\n", " · ")
    pictures = [name for name in kinds if session.rows.picture(row, name)]
    text = text[:_EXCERPT] + "…" * (len(text) > _EXCERPT)
    return {"row": row, "id": question.id, "text": text, "pictures": pictures[:1]}


def _labels(session: Session, counts: Counter[tuple[int, str]]) -> list[dict[str, Any]]:
    fit, data, labels = session.snapshot, session.data, []
    probabilities = fit.probabilities
    own_yes, own_no = (part.sum(0) for part in data.table.evidence.answer_counts())
    for j, name in enumerate(data.labels):
        best = np.argpartition(-probabilities[:, j], min(_TOP_ROWS, len(probabilities) - 1))[:_TOP_ROWS]
        top = [
            _excerpt(session, int(fit.learner.rows[place])) | {"probability": float(probabilities[place, j])}
            for place in sorted(best, key=lambda place: -probabilities[place, j])
        ]
        yes, no = counts[j, "yes"] + int(own_yes[j]), counts[j, "no"] + int(own_no[j])
        labels.append(
            {"number": j, "name": name, "description": data.descriptions[j], "yes": yes, "no": no, "top": top}
        )
    return labels


def progress(session: Session, label: int | None, page: int) -> dict[str, Any]:
    """The template's values. `label` and `page` pick among the logged answers, which come latest first."""
    replies, logged = session.replies, session.logged
    curve = session.curve.estimates(session.snapshot, replies)
    shown = [reply for reply in reversed(logged) if label in (None, reply.label)]
    pages = max(1, math.ceil(len(shown) / _ANSWERS_A_PAGE))
    page = min(max(page, 1), pages)
    return {
        "words": Counter(reply.word for reply in replies),
        "spot_checks": sum(1 for reply in replies if reply.one_in and reply.word != "skip"),
        "fewest_spot_checks": FEWEST_SPOT_CHECKS,
        "curve": curve,
        "charts": {metric: _chart(curve, metric) for metric in ("precision", "recall") if curve},
        "labels": _labels(session, Counter((reply.label, reply.word) for reply in replies)),
        "answers": [
            _excerpt(session, reply.row) | {"label": session.data.labels[reply.label], "word": reply.word}
            for reply in shown[(page - 1) * _ANSWERS_A_PAGE : page * _ANSWERS_A_PAGE]
        ],
        "elsewhere": len(replies) - len(logged),
        "label": label,
        "page": page,
        "pages": pages,
    }
