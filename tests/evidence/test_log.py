import os
import random
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlcll import Asker, MlcllError
from mlcll.asking.history import Change, History
from mlcll.evidence.answers import read_answers
from mlcll.evidence.finding_rows import RowFinder
from mlcll.evidence.joining import Joiner
from mlcll.evidence.judgements import Judgements, Reply
from mlcll.evidence.lineage import Lineage
from mlcll.evidence.log import AnswerLog

pytestmark = pytest.mark.filterwarnings("ignore::mlcll.MlcllWarning")
IDS, LABELS = ["=1+1", 'a,"b"', "żółć 猫"], ["-x", "y"]


def opened(path):
    log, (file,) = AnswerLog(path), read_answers([path], "id", starts_with_log=True)
    joiner = Joiner(RowFinder(IDS, np.arange(3)), lineage := Lineage(LABELS), "")
    judgements = joiner.join(Judgements.none(3, LABELS), [file])
    data = SimpleNamespace(
        judgements=judgements, lineage=lineage, requests=file.requests, answers=joiner.answers, structure=None
    )
    return log, History(data, log, lambda row, j: {"id": IDS[row], "label": LABELS[j]})


def record(history, cell, word, one_in=0, request="", withdraws=None):
    history.record([Change(Reply(*cell, word, one_in, request), withdraws)])


def answers_in(path):
    return sorted((answer.id, answer.label, answer.is_yes) for answer in read_answers([path], "id")[0].answers)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 1), st.sampled_from(["yes", "no", "skip", "undo"]))))
def test_the_log_only_grows_and_reads_as_each_questions_last_reply(steps):
    with tempfile.TemporaryDirectory() as folder:
        log, history = opened(path := Path(folder, "log.csv"))
        log.append([])
        expected = {}
        for number, (row, label, word) in enumerate(steps):
            before = path.read_bytes()
            record(history, (row, label), word, one_in=row * 100, request=str(number))
            assert path.read_bytes().startswith(before)
            expected[row, label] = word
        log.close()
        log, again = opened(path)
        log.close()
        standing = sorted((*cell, word, cell[0] * 100) for cell, word in expected.items() if word != "undo")
        assert sorted(again.logged) == sorted(history.logged)
        assert sorted(reply[:4] for reply in again.logged) == standing
        answers = sorted((IDS[row], LABELS[label], word == "yes") for row, label, word, _ in standing if word != "skip")
        assert answers_in(path) == answers
        assert history.n_answers == again.n_answers == len(answers)


def test_a_correction_torn_at_any_byte_counts_once_when_resent(tmp_path):
    log, history = opened(path := tmp_path / "log.csv")
    record(history, (0, 0), "no", request="first")
    record(history, (2, 1), "no", request="second")
    start = path.stat().st_size
    record(history, (2, 1), "yes", request="third")
    log.close()
    whole = path.read_bytes()
    for size in range(start, len(whole) + 1):
        path.write_bytes(whole[:size])
        log, history = opened(path)
        record(history, (2, 1), "yes", request="third")
        log.close()
        assert answers_in(path) == [(IDS[0], "-x", False), (IDS[2], "y", True)], size


def test_a_resent_request_does_not_bring_back_what_was_undone(tmp_path):
    log, history = opened(path := tmp_path / "log.csv")
    record(history, (0, 0), "yes", request="a")
    record(history, (0, 0), "undo", request="b")
    log.close()
    log, history = opened(path)
    record(history, (0, 0), "yes", request="a")
    log.close()
    assert answers_in(path) == []


def test_a_failed_write_leaves_no_trace(tmp_path, monkeypatch):
    log, history = opened(path := tmp_path / "log.csv")
    record(history, (0, 0), "yes")
    before = path.read_bytes()

    def full(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(MlcllError, match="No space left"):
        patch.setattr(os, "fsync", full)
        record(history, (1, 0), "yes", request="a")
    assert path.read_bytes() == before
    record(history, (1, 0), "yes", request="a")
    log.close()
    assert len(answers_in(path)) == 2


def test_a_table_of_answers_becomes_the_log_with_all_that_it_held(world):
    world.log.write_bytes("Who;Answer;ID;Label\nJosé;Yes;r0-1;billing\nZoë;no;r0-2;crash".encode("cp1252"))
    with Asker(world.path, **world.keywords) as asker:
        asker.answer(question := asker.questions(1)[0], False)
    expected = [("r0-1", "billing", True), ("r0-2", "crash", False), (question.id, question.label, False)]
    assert answers_in(world.log) == sorted(expected)
    assert "José" in world.log.read_text(encoding="utf-8")


def test_a_log_of_format_1_opens_and_a_later_one_is_refused(world):
    header = "id,label,answer,one_in,time,request,mlcll_log\r\n"
    line = "r0-1,billing,{},412,2026-01-01T10:00:0{}.000+00:00,k{},{}\r\n"
    world.log.write_text(header + "".join(line.format(w, j, j, 1) for j, w in enumerate(["no", "undo", "yes"])))
    with Asker(world.path, **world.keywords) as asker:
        assert asker._session.logged == [Reply(1, 0, "yes", 412, "k2")]
    world.log.write_text(header + line.format("no", 0, 0, 4))
    with pytest.raises(MlcllError, match="format version 4"):
        Asker(world.path, **world.keywords)


def test_one_log_has_one_holder_by_whatever_name(tmp_path):
    log = AnswerLog(tmp_path / "log.csv")
    (tmp_path / "link.csv").symlink_to(log.path)
    with pytest.raises(MlcllError, match="in use by another"):
        AnswerLog(tmp_path / "link.csv")
    log.close()
    with pytest.raises(MlcllError, match="closed"):
        log.append([{"id": "1"}])
    AnswerLog(tmp_path / "link.csv").close()


def shuffled(path, to, seed):
    header, *lines = path.read_bytes().splitlines(keepends=True)
    random.Random(seed).shuffle(lines)
    to.write_bytes(header + b"".join(lines))
    return to


@given(st.lists(st.tuples(st.integers(0, 1), st.sampled_from(["yes", "no", "skip", "undo"]), st.integers(-1, 8))))
def test_a_log_means_the_same_in_any_order(steps):
    with tempfile.TemporaryDirectory() as folder:
        log, history = opened(path := Path(folder, "log.csv"))
        for number, (row, word, earlier) in enumerate(steps):
            withdrawn = [reply.request for reply in history.logged if reply.row == row][earlier : earlier + 1]
            record(history, (row, 0), word, request=f"k{number}", withdraws=None if earlier < 0 else withdrawn)
        log.close()
        log, again = opened(shuffled(path, path, len(steps)))
        log.close()
        assert sorted(again.logged) == sorted(history.logged)


def test_a_log_that_a_spreadsheet_sorted(inputs):
    answers = answers_in(inputs / "log_sorted_by_answer.csv")
    assert answers == answers_in(inputs / "log_original.csv")
    assert (sum(is_yes for *_, is_yes in answers), len(answers)) == (8, 24)


@pytest.mark.parametrize("harm", ["older copy", "older copy, re-saved", "deleted", "emptied"])
@pytest.mark.parametrize("goes_on", [True, False])
def test_lines_that_another_program_removes_are_put_back(tmp_path, harm, goes_on):
    log, history = opened(path := tmp_path / "log.csv")
    record(history, (0, 0), "yes")
    record(history, (1, 0), "yes")
    older = pandas.read_csv(path)
    record(history, (1, 0), "no")
    record(history, (2, 0), "yes")
    expected = answers_in(path)
    path.unlink()
    if harm.startswith("older"):
        older.to_csv(path, index=False, sep=";" if "re-saved" in harm else ",")
    elif harm == "emptied":
        path.touch()
    if goes_on:
        record(history, (2, 1), "no")
    log.close()
    assert answers_in(path) == sorted(expected + [(IDS[2], "y", False)] * goes_on)
