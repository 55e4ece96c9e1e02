import dataclasses
import shutil

import numpy as np
import pytest
from helpers import FIXTURES, python, read_csv
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from mlcll.metrics.formulas import METRICS
from mlcll.report.build import write_report
from mlcll.report.grid import make_grids
from mlcll.report.statistics import compare, p_value
from mlcll.store import Store

TRAINED = Store(FIXTURES / "records_v1").records()[-1]
STEPS = np.array([0.01, 0.012, 0.011])


def record(method, values, dataset="toy", seed=0, selection="complementary"):
    folds = [fold | dict.fromkeys(METRICS, value) for fold, value in zip(TRAINED.folds, values, strict=True)]
    names = {
        "config_id": f"{method}{selection}{len(dataset)}",
        "method": method,
        "dataset": dataset,
        "task_id": dataset,
    }
    return dataclasses.replace(
        TRAINED, job_id=f"{names['config_id']}-{seed}", seed=seed, selection=selection, folds=folds, **names
    )


@given(st.integers(0, 999), st.integers(2, 12))
def test_the_t_tests_equal_scipy(seed, n):
    first, second = np.random.default_rng(seed).random((2, n))
    paired = stats.ttest_rel(first, second)
    assert p_value(first - second) == pytest.approx(paired.pvalue)
    corrected = abs(paired.statistic) * np.sqrt((1 / n) / (1 / n + 1 / 9))
    assert p_value(first - second, 1 / 9) == pytest.approx(2 * stats.t.sf(corrected, n - 1))


def test_identical_columns_tie_and_a_constant_gap_does_not():
    assert compare({0: STEPS}, {0: STEPS}, 3, "paired") == "tie"
    assert compare({0: np.full(3, 0.5)}, {0: np.full(3, 0.25)}, 3, "corrected") == "higher"
    assert compare({0: STEPS[:1]}, {0: STEPS[1:2]}, 10, "paired") is None


def test_seeds_and_folds_are_never_pooled():
    # Pooled, these 50 differences would be significant; their five seed means are not.
    gaps = {seed: gap + np.linspace(0, 1e-4, 10) for seed, gap in enumerate([0.02, 0.03, -0.015, 0.02, -0.005])}
    zeros = dict.fromkeys(gaps, np.zeros(10))
    assert p_value(np.concatenate(list(gaps.values()))) < 0.05
    assert compare(gaps, zeros, 10, "paired") == "tie"
    assert compare({seed: gaps[seed] for seed in (0, 2)}, zeros, 10, "paired") == "higher"


def test_best_marks_and_ranks_respect_direction_and_leave_out_the_oracle():
    records = [record("gdf", 0.6 + STEPS), record("bce", 0.5 + 2 * STEPS), record("mae", 0.6 + STEPS)]
    (grid,) = make_grids([*records, record("supervised", 0.9 + STEPS, selection="oracle"), record("floor", STEPS)])
    assert grid.columns == ["floor", "bce", "mae", "gdf", "supervised (oracle)"]
    assert (grid.best("toy", "average_precision"), grid.best("toy", "coverage")) == ({"gdf", "mae"}, {"bce"})
    assert [grid.outcome("toy", "bce", name, "gdf", "paired") for name in ("average_precision", "coverage")] == [
        "win",
        "loss",
    ]
    assert grid.mean_ranks("average_precision") == {"bce": 3, "mae": 1.5, "gdf": 1.5}
    assert "holds for that draw" in grid.seed_notes("gdf", "paired")[-1]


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
    assert "data:image/png" in page
    assert f"\n{latex} & " in (tmp_path / "report/tables.tex").read_text()
    assert f"\n| {markdown} |" in (tmp_path / "report/report.md").read_text()
    assert {row["dataset"] for path in ("results.csv", "report/tables.csv") for row in read_csv(tmp_path / path)} == {
        csv
    }


def test_the_report_needs_no_torch(tmp_path):
    folder = shutil.copytree(FIXTURES / "records_v1", tmp_path / "old")
    code = "import sys; from mlcll.cli.main import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    python("-c", code, "report", folder, "--against", "floor", "--test", "corrected")
    assert "Wins / ties / losses of floor" in (folder / "report/report.md").read_text()


def test_a_folder_with_no_records_is_refused(cli, tmp_path):
    status, _, errors = cli("report", tmp_path)
    assert (status, "no job records" in errors) == (2, True)
