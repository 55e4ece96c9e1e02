import numpy as np
import pandas
from hypothesis import given
from hypothesis import strategies as st

from mlcll.evidence.judgements import Judgements, Kind, Reply
from mlcll.tagger.fitting import read_training_data
from mlcll.tagger.options import FitOptions

REPLIES = st.lists(
    st.builds(
        Reply,
        st.integers(0, 5),
        st.integers(0, 2),
        st.sampled_from(["yes", "no", "skip"]),
        st.integers(0, 10**14),
        st.text("ab", max_size=2),
        st.text("xy", max_size=1),
        is_added=st.just(False),
        is_wider=st.just(False),
        file=st.integers(0, 3),
    )
)


@given(REPLIES, REPLIES, st.sets(st.integers(0, 5), min_size=1))
def test_the_views_agree_with_the_replies(logged, others, rows):
    record = Judgements.none(6, "pqr").with_replies(logged, is_logged=True).with_replies(others)
    assert (record.replies(is_logged=True), record.replies(is_logged=False)) == (logged, others)
    counts = {word: np.zeros((6, 3), int) for word in ("yes", "no", "skip")}
    for reply in logged + others:
        counts[reply.word][reply.row, reply.label] += 1
    part = record.on_rows(np.array(sorted(rows))).evidence
    assert (part.yes.toarray() == counts["yes"][sorted(rows)]).all()
    assert (part.no.toarray() == counts["no"][sorted(rows)]).all()
    assert not record.without_replies.evidence.informed.any()


def test_every_column_and_file_lands_in_one_record_with_its_source():
    table = pandas.DataFrame(
        {"id": list("abc"), "x": [1, 2, 3], "lacks": ["p", "", ""], "has": ["", "q", ""], "all": ["", "", "r"]}
    )
    answers = pandas.DataFrame({"id": ["a"], "label": ["q"], "answer": ["yes"], "source": ["desk 2"]})
    options = FitOptions(id="id", not_labels="lacks", has_labels="has", true_labels="all", answers=answers)
    record = read_training_data(table, options).judgements
    found = {
        (entry["row"], record.labels[entry["label"]], entry["kind"], entry["value"], record.sources[entry["source"]])
        for entry in record.entries[record.entries["label"] >= 0]
    }
    assert found == {
        (0, "p", Kind.MARK, 0, "lacks"),
        (1, "q", Kind.NAMED, 1, "has"),
        (2, "r", Kind.AUDIT, 1, "all"),
        (0, "q", Kind.ANSWER, 1, "desk 2"),
    }
