"""Output files."""

import os
import stat
from pathlib import Path

import pytest
from helpers import EXAMPLES

from mlcll import MlcllError, Tagger
from mlcll.core.files import protect, write_csv, write_text


def test_a_replaced_file_keeps_its_permissions_and_a_link_stays_a_link(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.write_text("old")
    target.chmod(0o600)
    link.symlink_to("target")
    write_text(link, "new")
    assert (link.is_symlink(), target.read_text(), stat.S_IMODE(target.stat().st_mode)) == (True, "new", 0o600)
    assert sorted(tmp_path.iterdir()) == [link, target]


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    protect(tmp_path / "pipe")
    write_text(tmp_path / "pipe", "text")
    assert os.read(reader, 10) == b"text"
    os.close(reader)


def test_a_dash_is_standard_output(capsysbinary):
    write_csv(Path("-"), [["é", "=1"]])
    print("still open")
    assert capsysbinary.readouterr().out == "é,'=1\r\nstill open\n".encode()


@pytest.mark.parametrize(
    ("name", "cause"), [("file/deeper/m", "file is a file, not a folder"), ("x" * 300, "too long"), ("loop", "links")]
)
def test_an_output_that_cannot_be_written_is_found_before_training(cli, tmp_path, monkeypatch, name, cause):
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    monkeypatch.delattr(Tagger, "fit")
    status, _, errors = cli("fit", EXAMPLES / "tickets.csv", "--not-labels", "not_about", "--out", tmp_path / name)
    assert status == 2
    assert "cannot be written" in errors
    assert cause in errors


def test_protect_leaves_nothing_behind_and_sees_an_input_through_a_link(tmp_path):
    protect(tmp_path / "new" / "m")
    assert not list(tmp_path.iterdir())
    (tmp_path / "input").touch()
    (tmp_path / "link").symlink_to("input")
    with pytest.raises(MlcllError, match="also an input"):
        protect(tmp_path / "link", tmp_path / "input")
