"""An application's log of edits: as --feedback, and given to --answers by mistake."""

import warnings

import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from worlds import make_world

from mlcll import Asker, MlcllError, MlcllWarning, Tagger
from mlcll.tagger.fitting import read_training_data
from mlcll.tagger.options import FitOptions

pytestmark = pytest.mark.filterwarnings("ignore::mlcll.MlcllWarning")
WORLD, NEW = make_world(500, 0, 10, n_misleading=4), make_world(400, 1, 10, n_misleading=4)
TABLE = pandas.DataFrame({"id": list("abcd"), "x": range(4)})


def fit(**keywords):
    return Tagger.fit(WORLD.table, id="id", **{"label_file": WORLD.labels, "check": False} | keywords)


@pytest.fixture(scope="module")
def launch():
    """Answers about 120 rows, their tagger, and its log on 300 others, each corrected."""
    answers = WORLD.answers(WORLD.table.id[:120], 4).assign(source="desk 1")
    tagger, rows = fit(answers=answers), WORLD.table[200:]
    shown = [";".join(sorted(cell.split(";"))) for cell in tagger.predict(rows)["labels"]]
    return answers, tagger, rows[["id"]].assign(shown=shown, final=list(map(WORLD.whole_set, rows.id)))


def as_answers(log, cells):
    sets = ((row, *(set(cell.split(";")) - {""} for cell in both)) for row, *both in log.itertuples(index=False))
    lines = [(row, label, label in final) for row, shown, final in sets for label in sorted(cells(shown, final))]
    return pandas.DataFrame(lines, columns=["id", "label", "answer"])


@pytest.mark.slow
def test_feedback_gains_most_of_what_an_audit_does(launch):
    answers, tagger, log = launch
    audit = WORLD.answers(log.id, len(WORLD.labels))
    before, audited = NEW.f1(tagger), NEW.f1(fit(answers=[answers, audit]))
    assert NEW.f1(fit(answers=answers, feedback=log)) - before > 2 / 3 * (audited - before) > 0.02


def test_unread_and_unlogged_rows_do_no_harm_and_are_told_apart(launch):
    answers, tagger, log = launch
    unread = fit(answers=answers, feedback=log.assign(final=log.final.where(np.arange(len(log)) % 4 == 0, log.shown)))
    changed = fit(answers=answers, feedback=log[log.shown != log.final])
    assert min(NEW.f1(unread), NEW.f1(changed)) > NEW.f1(tagger)
    assert int(unread.summary.partition("to mean that ")[2].partition("%")[0]) < 50
    assert "only rows that were changed" in changed.summary


def test_a_log_that_nobody_read_changes_nothing(launch):
    answers, tagger, log = launch
    assert NEW.f1(fit(answers=answers, feedback=log.assign(final=log.shown))) == pytest.approx(NEW.f1(tagger), abs=0.01)


@pytest.mark.slow
def test_feedback_alone_names_the_labels_is_checked_and_is_left_out_of_an_evaluation(cli, launch, tmp_path):
    table, log, model = tmp_path / "rows.csv", tmp_path / "app.csv", tmp_path / "model"
    WORLD.table.assign(whole=list(map(WORLD.whole_set, WORLD.table.id))).to_csv(table, index=False)
    launch[2].to_csv(log, index=False)
    flags = table, "--id", "id", "--ignore", "whole", "--feedback", log
    status, out, _ = cli("fit", *flags, "--out", model)
    assert (status, "feedback on 300 rows" in out, "Check on feedback" in out, "beats the floor" in out) == (0, 1, 1, 1)
    assert NEW.f1(Tagger.load(model)) > 0.6
    assert "300 more rows were left out" in cli("evaluate", model, table, "--true-labels", "whole")[1]
    assert "cannot use feedback" in cli("fit", *flags, "--method", "gdf", "--out", model)[2]
    assert "also an input" in cli("fit", *flags, "--out", log)[2]


def test_the_page_learns_from_feedback_and_counts_corrections_as_peoples(launch):
    log = launch[2]
    asker = Asker(WORLD.table, id="id", label_file=WORLD.labels, feedback=log)
    assert len(asker.questions(5)) == 5
    said = asker.labelled_table().set_index("id").loc[log.id]
    for before, after, yes, no in zip(log.shown, log.final, said.answered_yes, said.answered_no, strict=True):
        before, after, yes, no = (set(cell.split(";")) - {""} for cell in (before, after, yes, no))
        assert (yes, no) == (after - before, before - after)


@pytest.mark.parametrize("cells", [set.union, set.symmetric_difference])
def test_a_log_of_edits_among_the_answers_is_left_out_and_blames_nobody(launch, cells):
    answers, tagger, log = launch
    with pytest.warns(MlcllWarning, match="table 2 of the answers.*--feedback.*left out"):
        mixed = fit(answers=[answers, as_answers(log, cells)])
    assert mixed.predict(NEW.table).equals(tagger.predict(NEW.table))
    assert mixed.sources.equals(tagger.sources)


@pytest.mark.parametrize("start", [Tagger.fit, Asker])
@pytest.mark.slow
def test_a_log_of_edits_alone_stops(launch, start):
    keywords = {"id": "id", "label_file": WORLD.labels, "answers": as_answers(launch[2], set.union)}
    with pytest.raises(MlcllError, match="--feedback"):
        start(WORLD.table, **keywords)
    assert start(WORLD.table, trust_marks=True, **keywords)


def test_yeses_alone_beside_other_answers_are_named_labels(launch):
    answers, tagger, log = launch
    with pytest.warns(MlcllWarning, match="all yes"):
        mixed = fit(answers=[answers, as_answers(log, lambda shown, final: final)])
    assert NEW.f1(mixed) > NEW.f1(tagger)


def test_fair_single_questions_and_checked_suggestions_are_taken(launch):
    answers, _, log = launch
    with warnings.catch_warnings(action="error", category=MlcllWarning):
        tagger = fit(answers=[answers, WORLD.answers(log.id, 1), as_answers(log, lambda shown, final: shown)])
    assert "(left out)" not in tagger.summary


def edits_in(*files, **keywords):
    data = read_training_data(TABLE, FitOptions(id="id", feedback=files, **keywords), may_be_empty=True)
    record = data.parts.apportioned(np.tile([0.2, 0.6, 0.1], (4, 1))) if data.parts else data.judgements

    def names(sets, row):
        return "".join(record.labels[j] for j in sets[[row]].indices)

    return {
        "abcd"[r]: (names(edits.shown, r), names(edits.final, r)) for edits in record.evidence.edits for r in edits.rows
    }


SETS = st.sets(st.sampled_from("pqr")).map(sorted).map("".join)


@given(st.lists(st.tuples(st.sampled_from("abcd"), SETS, SETS), min_size=1, max_size=12), st.integers(0, 12))
def test_a_row_counts_once_as_at_its_last_change(lines, cut):
    log = pandas.DataFrame([(row, *map(";".join, sets)) for row, *sets in lines], columns=["id", "shown", "final"])
    by_rank = sorted(lines, key=lambda line: line[1] != line[2])
    assert edits_in(log[:cut], log[cut:], labels=list("pqr")) == {row: (shown, final) for row, shown, final in by_rank}


def test_feedback_follows_a_split():
    labels = pandas.DataFrame({"label": list("pqr"), "formerly": ["old", "old", ""]})
    log = pandas.DataFrame({"id": ["a", "b"], "shown": ["old", "r"], "final": ["old;r", "p"]})
    assert edits_in(log, label_file=labels) == {"a": ("q", "qr"), "b": ("r", "p")}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,shown\na,p\n", "no column 'final'"),
        ("key,shown,final\na,p,p\n", "no column 'id'"),
        ("id,shown,final\na,p,p\n,p,q\n", "line 3: the line has no id"),
        ("id,shown,final\na,p,p\nz,p,q\n", "line 3: the id 'z' is not in .*--skip-unknown"),
        ("id,shown,final\na,p,p;x\n", "line 2: unknown label 'x'"),
        ("id,shown,final\na,p,q\n" + "b,p,\n" * 20, "line 3: `final` is empty in 20 lines"),
    ],
)
def test_bad_feedback_is_named_with_its_line(tmp_path, text, cause):
    (tmp_path / "app.csv").write_text(text)
    with pytest.raises(MlcllError, match=f"app.csv.*{cause}"):
        edits_in(tmp_path / "app.csv", label_file=pandas.DataFrame({"label": list("pqr")}))
