"""What the progress page shows."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from mlcll.asking.agenda import Item
from mlcll.asking.estimate import FEWEST_SPOT_CHECKS, Estimate
from mlcll.asking.session import Session

_TOP_ROWS, _ANSWERS_A_PAGE, _EXCERPT = 5, 25, 240
# The plotting area within a chart's viewBox of 360 by 200.
_LEFT, _RIGHT, _TOP, _BOTTOM = 40, 344, 10, 162


def _chart(curve: Sequence[Estimate], figure: str) -> dict[str, Any]:
    most = max(curve[-1].answers, 1)
    step = next(n * 10**power for power in range(12) for n in (1, 2, 5) if 5 * n * 10**power >= most)

    def x(answers: int) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * answers / most, 1)

    def y(share: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * share, 1)

    line, lows, highs = ([(x(point.answers), y(getattr(point, figure)[j])) for point in curve] for j in range(3))
    return {
        "line": line,
        "band": lows + highs[::-1],
        "x_ticks": [(x(answers), answers) for answers in range(0, most + 1, step)],
        "y_ticks": [(y(percent / 100), percent) for percent in range(0, 101, 25)],
        "left": _LEFT,
        "right": _RIGHT,
    }


def _excerpt(session: Session, row: int) -> dict[str, Any]:
    question, kinds = session.rows.question(Item(row, 0)), session.rows.kinds
    texts = [cell for name, cell in question.cells.items() if kinds[name] == "text"]
    text = " · ".join(filter(str.strip, texts)) if texts else question.text.replace("\n", " · ")
    pictures = [name for name in kinds if session.rows.picture(row, name)]
    text = text[:_EXCERPT] + "…" * (len(text) > _EXCERPT)
    return {"row": row, "id": question.id, "text": text, "pictures": pictures[:1]}


def _labels(session: Session, counts: Counter[tuple[int, str]]) -> list[dict[str, Any]]:
    probabilities, data, labels = session.beliefs.probabilities, session.data, []
    own_yes, own_no = (part.sum(0) for part in data.table.evidence.answer_counts())
    for j, name in enumerate(data.labels):
        best = np.argpartition(-probabilities[:, j], min(_TOP_ROWS, len(probabilities) - 1))[:_TOP_ROWS]
        top = [
            _excerpt(session, int(session.learner.rows[place])) | {"probability": float(probabilities[place, j])}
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
    curve = session.curve.estimates(session.beliefs, replies)
    shown = [reply for reply in reversed(logged) if label in (None, reply.label)]
    pages = max(1, math.ceil(len(shown) / _ANSWERS_A_PAGE))
    page = min(max(page, 1), pages)
    return {
        "words": Counter(reply.word for reply in replies),
        "spot_checks": sum(1 for reply in replies if reply.one_in and reply.word != "skip"),
        "fewest_spot_checks": FEWEST_SPOT_CHECKS,
        "curve": curve,
        "charts": {figure: _chart(curve, figure) for figure in ("precision", "recall") if curve},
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
