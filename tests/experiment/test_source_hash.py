from mlcll.experiment.source_hash import source_hash


def test_only_imports_that_run_count(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_loss.py").write_text("import typing, used\nif typing.TYPE_CHECKING:\n    import only_a_type\n")
    hashes = []
    for used, only_a_type in ("", ""), ("", "# a comment"), ("x = 1", "# a comment"):
        (tmp_path / "used.py").write_text(used)
        (tmp_path / "only_a_type.py").write_text(only_a_type)
        hashes.append(source_hash("my_loss.loss"))
    assert hashes[0] == hashes[1] != hashes[2]
