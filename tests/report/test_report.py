import csv
import dataclasses
import re
import shutil
import subprocess

import numpy as np
import pytest
from helpers import FIXTURES, python, read_csv
from hypothesis import given
from hypothesis import strategies as st

from mlcll.metrics.formulas import METRICS
from mlcll.report.build import write_report
from mlcll.report.grid import make_grids
from mlcll.report.naming import slug, task_name, task_title
from mlcll.report.published import published
from mlcll.report.series import find_series
from mlcll.report.summary import multirun_summary, run_summary
from mlcll.store import Store
from mlcll.store.identity import digest

TRAINED = Store(FIXTURES / "records_v1").records()[-1]
STEPS = np.array([0.01, 0.012, 0.011])
HOSTILE = "<script>alert(1)</script> 50%&_{$x^2}#~\\input|--[*] é γ ą 数 😀\x00"  # noqa: RUF001


def record(method, values=STEPS, dataset="toy", seed=0, chosen=None, annotation=None, extra=None, **fields):
    """Three folds with `values` for every metric. `chosen` are the method's settings, and `extra` fold keys."""
    chosen = chosen or {}
    annotation = TRAINED.settings["annotation"] | (annotation or {})
    config_id = digest(method, dataset, chosen, annotation, fields.get("selection"))
    pairs = zip(TRAINED.folds, values, strict=True)
    settings = {"annotation": annotation, "method": TRAINED.settings["method"] | chosen}
    usual = {
        "job_id": f"{config_id}-{seed}",
        "config_id": config_id,
        "task_id": digest(dataset, annotation),
        "annotation": annotation["name"],
        "folds": [fold | dict.fromkeys(METRICS, value) | (extra or {}) for fold, value in pairs],
        "settings": TRAINED.settings | settings,
        "chosen": {f"method.{key}": value for key, value in chosen.items()},
        "curves": {},
    }
    return dataclasses.replace(TRAINED, method=method, dataset=dataset, seed=seed, **usual | fields)


def of_the_paper(method, dataset="yeast", **options):
    plain = record(method, 0.7 + STEPS, dataset, **options)
    return dataclasses.replace(plain, settings=plain.settings | {"folds": 10, "dataset": {"shape": [1, 1, 1]}})


@pytest.fixture
def report(cli, tmp_path):
    """Stores the records, runs `mlcll report` with the flags, and gives the report's folder."""

    def run(records, *flags):
        for job_record in records:
            Store(tmp_path).save(job_record)
        status, _, errors = cli("report", tmp_path, *flags)
        assert status == 0, errors
        return tmp_path / "report"

    return run


@pytest.fixture
def drawn(monkeypatch):
    """The report's figures as matplotlib holds them, by name. Nothing is rendered."""
    figures = {}
    for module in ("figures", "rank_diagram"):
        monkeypatch.setattr(f"mlcll.report.{module}.picture", lambda figure, name, _: figures.update({name: figure}))
    return figures


def table(folder, caption):
    """The cells of the first table in report.md whose caption starts so."""
    text = (folder / "report.md").read_text(encoding="utf-8").split(f"### {caption}")[1].split("\n\n")[1]
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines())
    return [header, *rows]


def test_bold_symbols_and_ranks_respect_direction_and_leave_out_the_oracle():
    records = [record("gdf", 0.6 + STEPS), record("bce", 0.5 + 2 * STEPS), record("mae", 0.6 + STEPS)]
    (grid,) = make_grids([*records, record("supervised", 0.9 + STEPS, selection="oracle"), record("floor", STEPS)])
    assert grid.columns == ["floor", "bce", "mae", "gdf", "supervised (oracle)"]
    assert (grid.best("toy", "average_precision"), grid.best("toy", "coverage")) == ({"gdf", "mae"}, {"bce"})
    assert [grid.outcome("toy", "bce", name, "paired") for name in ("average_precision", "coverage")] == ["win", "loss"]
    assert grid.mean_ranks("average_precision") == {"bce": 3, "mae": 1.5, "gdf": 1.5}
    assert "holds for that draw" in grid.seed_notes()[-1]


@pytest.mark.parametrize(
    ("annotation", "words", "name"),
    [
        ({}, "top15, 1 simulated mark a row", "top15"),
        ({"name": "half", "labels": None, "count": "half"}, "half, half the labels as simulated marks", "half"),
        (
            {"name": "questions", "kind": "questions", "count": 2, "noise": 0.1},
            "questions, 2 simulated yes/no questions a row, 10% of answers flipped",
            "questions-count_2-noise_0.1",
        ),
        (
            {"name": "suggestions", "kind": "suggestions", "audit": 100},
            "suggestions, 1 simulated rejected suggestion a row, 100 simulated audited rows",
            "suggestions-audit_100",
        ),
        (
            {"noise": 0.5, "favour": 3.0, "labels": None},
            "top15, 1 simulated mark a row, all labels, some labels favoured 3-fold, "
            "marks wrong at 0.5 of the blind rate",
            "top15-labels_none-noise_0.5-favour_3",
        ),
    ],
)
def test_a_task_is_named_by_its_annotation(annotation, words, name):
    annotated = record("gdf", annotation=annotation)
    assert (task_title(annotated), task_name(annotated)) == (f"{words}, 3 folds", f"{name}-folds_3")


def test_the_treatment_of_repeated_rows_is_said_and_parts_no_table(report):
    def split(dataset, grouped):
        plain = record("gdf", dataset=dataset, task_id=f"{dataset}{grouped}", job_id=f"{dataset}{grouped}")
        return dataclasses.replace(plain, config_id=plain.job_id, settings=plain.settings | {"group_repeats": grouped})

    out = report([record("gdf", dataset="a"), split("b", False), split("b", True), split("c", True)])
    assert [row[0] for row in table(out, "Coverage")] == ["dataset", "a", "b", "b (repeats grouped)", "c"]
    assert "In b (repeats grouped), c, repeated rows share a fold." in (out / "report.md").read_text(encoding="utf-8")
    assert "; repeated rows are split like any others; " in run_summary([split("b", False)])


@given(st.text(), st.text())
def test_slugs_are_safe_and_distinct(first, second):
    assert re.fullmatch("[a-z0-9_.-]{0,90}", slug(first))
    assert (slug(first) == slug(second)) == (first == second)


def test_methods_metrics_and_datasets_are_chosen_ordered_and_renamed(report, drawn):
    methods = [("gdf", {}), ("bce", {}), ("mlknn", {"k": 10}), ("mlknn", {"k": 5})]
    records = [record(m, i / 10 + STEPS, d, chosen=chosen) for i, (m, chosen) in enumerate(methods) for d in "abc"]
    flags = ["--methods", "supervised,mlknn", "gdf", "--metrics", "coverage", "micro_f1", "--datasets", "c,a"]
    names = ["mlknn=kNN", "mlknn k=10=Wide (k=10)", "coverage=Cov", "a=Set A", "supervised=Top", "gdf=GDF"]
    out = report([*records, record("supervised", dataset="c", selection="oracle")], *flags, "--rename", *names)
    assert table(out, "Cov (lower") == [
        ["dataset", "Top (oracle)", "kNN k=5", "Wide (k=10)", "GDF"],
        ["c", "0.011 ± 0.001", "0.311 ± 0.001 •", "0.211 ± 0.001 •", "**0.011 ± 0.001**"],
        ["Set A", "n/a", "0.311 ± 0.001 •", "0.211 ± 0.001 •", "**0.011 ± 0.001**"],
    ]
    assert [row[0] for row in table(out, "Mean rank")] == ["metric", "Cov", "Micro F1"]
    assert list(drawn) == ["ranks-top15-folds_3-coverage", "ranks-top15-folds_3-micro_f1"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--methods gfd", "unknown method 'gfd'; choose from"),
        ("--metrics f1", "unknown metric 'f1'; choose from average_precision"),
        ("--methods gdf --against bce", "unknown method 'bce'"),
        ("--methods gdf --datasets other", "none of those methods"),
        ("--rename gdf", "takes OLD=NEW"),
        ("--rename gdf=bce", "two things the name 'bce'"),
    ],
)
def test_a_mistaken_flag_is_refused_and_the_report_is_kept(cli, report, tmp_path, flags, message):
    page = report([record("gdf"), record("bce", dataset="other")]) / "report.html"
    before = page.read_bytes()
    status, _, errors = cli("report", tmp_path, *flags.split())
    assert (status, message in errors, page.read_bytes() == before) == (2, True, True)


def test_outdated_files_go_from_the_report_but_never_from_out(report, tmp_path):
    mine = tmp_path / "paper/tables/mine.tex"
    mine.parent.mkdir(parents=True)
    mine.touch()
    coverage = report([record("gdf")]) / "tables/top15-folds_3-coverage.tex"
    assert r"\label{tab:top15-folds_3-coverage}" in coverage.read_text()
    report([], "--metrics", "one_error", "--out", tmp_path / "paper")
    assert [path.exists() for path in (mine, coverage, mine.with_stem("top15-folds_3-one_error"))] == [True] * 3
    report([], "--metrics", "one_error")
    assert not coverage.exists()


def test_what_older_records_lack_is_absent_and_never_best(report):
    new = record("auto", extra={"label_average_precision": 0.25, "findings": ["Marks mislead."]}, seconds=12.4)
    out = report([record("gdf", 0.5 + STEPS, seconds=0.5), record("gdf", seed=1, seconds=1.5), new])
    assert table(out, "Average precision over labels (higher")[1] == ["toy", "n/a", "**0.250 ± 0.000**"]
    assert table(out, "Seconds to train")[1] == ["toy", "1.00", "12"]
    assert "toy, auto, seed 0: Marks mislead." in (out / "report.html").read_text(encoding="utf-8")
    summary = run_summary([new, record("floor")])
    assert re.search("average_precision +label_average_precision", summary)
    assert all(text in summary for text in ("0.250 ± 0.000", "n/a", "Marks mislead.", "simulated"))


def test_settings_chosen_per_fold_fill_one_column(report):
    tuned = record("focal", chosen={"choose": {"power": [1, 2]}})
    folds = [fold | {"lr": 0.1, "tuned": {"power": p}} for fold, p in zip(tuned.folds, (2, 1, 2), strict=True)]
    tuned = dataclasses.replace(tuned, folds=folds)
    assert table(report([tuned]), "The commonest") == [["dataset", "focal"], ["toy", "lr=0.1 (3/3), power=2 (2/3)"]]
    assert "power chosen in each fold: 2 in 2 folds, 1 in 1 fold." in run_summary([tuned])


def test_a_swept_setting_is_plotted_with_bands(report, drawn):
    records = [record("gdf", count / 20 + STEPS, annotation={"count": count}) for count in (10, 1, 2)]
    out = report([*records, record("bce", annotation={"count": 2})], "--metrics", "coverage")
    (axes,) = drawn["sweep-top15-folds_3-by_count-toy"].axes
    assert (axes.get_title(), axes.get_xlabel()) == ("Coverage", "marks a row")
    np.testing.assert_allclose(axes.lines[0].get_xydata(), [[2, 0.011]])
    np.testing.assert_allclose(axes.lines[1].get_xydata(), [[1, 0.061], [2, 0.111], [10, 0.511]])
    band = axes.collections[1].get_paths()[0].vertices
    np.testing.assert_allclose(np.unique(band[band[:, 0] == 10, 1]), [0.510, 0.512])
    assert [row[0] for row in table(out, "Coverage (lower is better) on toy")] == ["marks a row", "1", "2", "10"]


def test_two_swept_settings_give_a_series_for_each_value_of_the_other():
    records = [record("auto", annotation={"noise": n, "audit": a}) for n in (0.0, 0.5) for a in (0, 100)]
    records += [record("auto", annotation={"name": "questions", "kind": "questions"})]
    assert {series.name: list(series.grids) for series in find_series(make_grids(records))} == {
        "top15-folds_3-by_noise": [0, 0.5],
        "top15-audit_100-folds_3-by_noise": [0, 0.5],
        "top15-folds_3-by_audit": [0, 100],
        "top15-noise_0.5-folds_3-by_audit": [0, 100],
        "top15-folds_3-by_kind": ["marks", "questions"],
    }


def test_a_method_under_several_annotations_has_one_table_of_them(report, drawn):
    records = [record("auto", mean + STEPS, dataset) for dataset, mean in {"a": 0.2, "b": 0.4}.items()]
    out = report([*records, record("auto", annotation={"audit": 9})])
    assert table(out, "Average precision (higher is better) of auto") == [
        ["annotation", "a", "b", "toy", "mean"],
        ["top15, 1 simulated mark a row, 3 folds", "0.211", "0.411", "n/a", "n/a"],
        ["top15, 1 simulated mark a row, 9 simulated audited rows, 3 folds", "n/a", "n/a", "0.011", "n/a"],
    ]
    out = report([], "--datasets", "a", "b")
    assert "Every annotation" not in (out / "report.md").read_text(encoding="utf-8")
    out = report([record("auto", dataset="a", annotation={"audit": 9})], "--datasets", "a", "b")
    assert table(out, "Average precision (higher is better) of auto")[1][-1] == "0.311"


def test_curves_follow_each_folds_rate_and_show_auto_and_the_ceiling_as_lines(report, drawn):
    curves = np.arange(18.0).reshape(3, 3, 2)  # rate, fold, epoch
    folds = [fold | {"lr": lr} for fold, lr in zip(TRAINED.folds, (0.1, 0.001, 0.001), strict=True)]
    trained = record("gdf", curves={"coverage": curves.tolist()}, folds=folds)
    report([trained, record("auto", 0.2 + STEPS), record("supervised", 0.1 + STEPS, selection="oracle")])
    figure = drawn["curves-top15-folds_3-toy"]
    heights = [line.get_ydata() for line in figure.axes[0].lines]
    np.testing.assert_allclose(heights, [[10, 11], [0.211] * 2, [0.111] * 2])
    assert figure.axes[0].get_ylim()[0] < 0.111
    assert [text.get_text() for text in figure.legends[0].texts] == ["gdf", "auto", "supervised (oracle)"]


@pytest.mark.parametrize(("n_datasets", "bars"), [(2, 1), (4, 2), (12, 0)])
def test_the_rank_diagram_joins_what_the_tests_cannot_tell_apart(report, drawn, n_datasets, bars):
    report([record(m, i / 10 + STEPS, str(d)) for i, m in enumerate(["gdf", "bce", "mae"]) for d in range(n_datasets)])
    (axes,) = drawn["ranks-top15-folds_3-average_precision"].axes
    assert [text.get_text() for text in axes.texts if "(" in text.get_text()] == [
        "mae (1.00)",
        "bce (2.00)",
        "gdf (3.00)",
    ]
    assert sum(line.get_linewidth() > 2 for line in axes.lines) == bars


def test_the_papers_figures_stand_beside_ours_only_under_its_protocol(report):
    out = report([of_the_paper("gdf"), of_the_paper("auto")])
    assert table(out, "Average precision (higher is better), beside Gao") == [
        ["dataset", "source", "gdf"],
        ["yeast", "ours", "0.711 ± 0.001"],
        ["", "published", "0.712 ± 0.018"],
    ]
    assert [row["published"] for row in read_csv(out / "tables.csv")][:2] == ["0.712", ""]
    others = [of_the_paper("gdf", annotation={"count": 2}), of_the_paper("gdf", chosen={"model": "mlp"})]
    assert not any(map(published, [*others, record("gdf", dataset="yeast"), of_the_paper("gdf", "flags")]))


def test_every_published_cell_is_shipped(data_dir):
    if not (path := data_dir.parent / "published_ijcai2023.csv").is_file():
        pytest.skip(f"needs {path}")
    rows = list(csv.DictReader(path.read_text().splitlines()))
    assert len(rows) == 440
    for row in rows:
        half = {"name": "half", "labels": None, "count": "half"} if row["protocol"] == "half" else {}
        shipped = published(of_the_paper(row["method"], row["dataset"], annotation=half))
        assert shipped[row["metric"]] == (float(row["mean"]), float(row["std"]))


def test_a_multirun_is_one_table():
    records = [record("gdf", seed / 10 + STEPS, seed=seed, annotation={"count": 2}) for seed in (0, 1)]
    lines = multirun_summary([*records, record("floor"), record("floor")]).splitlines()
    assert [line.split()[:5] for line in lines[1:]] == [
        ["dataset", "task", "method", "seeds", "hamming_loss"],
        ["toy", "defaults", "floor", "1", "0.011"],
        ["toy", "count=2", "gdf", "2", "0.061"],
    ]
    assert multirun_summary(records).startswith("top15, 2 simulated marks a row")


@pytest.mark.parametrize(
    ("name", "html", "latex", "markdown", "csv"),
    [
        (
            "<b>_50%&=1+1",
            "&lt;b&gt;_50%&amp;=1+1",
            r"\textless{}b\textgreater{}\_50\%\&=1+1",
            r"&lt;b&gt;\_50%&amp;=1+1",
            "<b>_50%&=1+1",
        ),
        ("=A1|$\\x$", "=A1|$\\x$", r"=A1\textbar{}\$\textbackslash{}x\$", r"=A1\|\$\\x\$", "'=A1|$\\x$"),
    ],
)
def test_a_datasets_name_stays_text(tmp_path, name, html, latex, markdown, csv):
    store = Store(tmp_path)
    store.save(record("gdf", STEPS, name))
    store.write_results()
    page = write_report(tmp_path).read_text()
    assert f"<td>{html} </td>" in page
    assert "<b>" not in page
    assert f"\n{latex} & " in (tmp_path / "report/tables.tex").read_text()
    assert f"\n| {markdown} |" in (tmp_path / "report/report.md").read_text()
    assert {row["dataset"] for path in ("results.csv", "report/tables.csv") for row in read_csv(tmp_path / path)} == {
        csv
    }


@pytest.mark.slow
def test_hostile_names_are_drawn_and_compile(report):
    records = [record(m, dataset=d) for m in ("_" + HOSTILE, "gdf") for d in (HOSTILE, "../../up")]
    records += [record("gdf", dataset=HOSTILE, annotation={"count": 2}, curves=TRAINED.curves)]
    alphabets = "".join(map(chr, [*range(0x180), *range(0x391, 0x3CA)]))
    out = report(records, "--metrics", "coverage", "--rename", f"coverage={HOSTILE}", f"../../up={alphabets}")
    page = (out / "report.html").read_text(encoding="utf-8")
    assert ("<script" in page, page.count("data:image/png")) == (False, 3)
    assert sorted(path.name.split("-")[0] for path in out.glob("*.pdf")) == ["curves", "ranks", "sweep"]
    assert not any(b"/Type3" in path.read_bytes() for path in out.glob("*.pdf"))
    labels = re.findall(r"\\label\{tab:(.*)\}", (out / "tables.tex").read_text(encoding="utf-8"))
    assert sorted(labels) == sorted(path.stem for path in out.glob("tables/*.tex"))
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    done = subprocess.run(["pdflatex", "-halt-on-error", "report.tex"], cwd=out, capture_output=True, input=b"")
    assert done.returncode == 0, done.stdout[-2000:]
    assert b"Overfull" not in done.stdout


def test_the_report_needs_no_torch(tmp_path):
    folder = shutil.copytree(FIXTURES / "records_v1", tmp_path / "old")
    code = "import sys; from mlcll.cli.main import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    python("-c", code, "report", folder, "--against", "floor", "--test", "corrected")
    assert "Wins / ties / losses of floor" in (folder / "report/report.md").read_text()


def test_a_folder_with_no_records_is_refused(cli, tmp_path):
    status, _, errors = cli("report", tmp_path)
    assert (status, "no job records" in errors) == (2, True)


def test_a_table_says_where_its_winner_is_below_the_floor_and_what_was_set(report):
    short = {"chosen": {"epochs": 7}}
    records = [record("floor", 0.5 + STEPS, name) for name in ("hard", "easy")]
    records += [record("gdf", 0.4 + STEPS, "hard", **short), record("gdf", 0.6 + STEPS, "easy", **short)]
    text = (report(records, "--metrics", "average_precision") / "report.md").read_text(encoding="utf-8")
    assert re.findall(r"No method beats the floor on ([\w ,]+)", text) == ["hard"]
    assert "epochs=7" in text


@pytest.mark.parametrize("name", ["report.md", "tables.csv"])
def test_out_replaces_no_file_of_the_users(cli, report, tmp_path, name):
    report([record("gdf")])
    (out := tmp_path / "paper").mkdir()
    (out / name).write_text("mine")
    assert "is not replaced" in cli("report", tmp_path, "--out", out)[2]
    assert [path.read_text() for path in out.iterdir()] == ["mine"]


def test_the_corrected_test_is_run_over_many_seeds_and_captions_name_what_was_run(report):
    # Every seed splits the same rows, so the means agree closely while the folds do not.
    noise = np.random.default_rng(0).normal(0, 0.05, (5, len(STEPS)))
    gains = 0.01 + noise - noise.mean(1, keepdims=True) + 1e-4 * np.arange(5)[:, None]
    records = [
        record(name, STEPS + gains[seed] if name == "gdf" else STEPS, seed=seed)
        for name in ("gdf", "mae")
        for seed in range(5)
    ]
    folder = report(records, "--test", "corrected")
    row = next(
        line
        for line in read_csv(folder / "tables.csv")
        if (line["method"], line["metric"]) == ("mae", "average_precision")
    )
    assert (row["paired"], row["corrected"]) == ("win", "tie")
    text = (folder / "report.md").read_text(encoding="utf-8")
    assert "gdf (paired t-test of the seeds" in text
    assert "gdf (Nadeau-Bengio corrected t-test over all folds" in text


def test_a_new_name_may_hold_mathematics_and_nothing_else_does(report, drawn):
    formula = r"$\mathcal{L}_{\mathrm{GDF}}$"
    folder = report([of_the_paper("gdf"), record("mae", dataset="$x_1$")], "--rename", f"gdf={formula} 5% at $3")
    latex = (folder / "tables.tex").read_text(encoding="utf-8")
    assert rf"{formula} 5\% at \$3" in latex
    assert (r"\$x\_1\$" in latex, "name=" in latex) == (True, False)
