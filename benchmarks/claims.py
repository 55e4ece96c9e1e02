"""The paper's theory, tested: python -m benchmarks.claims [unbiased rate gradients] [--curves SWEEP_FOLDER]

unbiased   Theorem 2: the estimate of the risk from marks, beside the true risk
rate       Theorem 3: the excess risk of the estimate's minimiser, against n and K
gradients  Section 4: each loss's gradient, and whether it overfits
--curves   Figures 2 and 3, as numbers, from a sweep with bce, mae and gdf
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import minimize

from mlcll.core.conf import conf_entry
from mlcll.core.seeds import generator
from mlcll.core.tables import dense
from mlcll.datasets.annotation import Annotation
from mlcll.datasets.catalogue import load_dataset
from mlcll.losses import BCE, GDF, MAE
from mlcll.store import Store

_DRAWS = 20
_FEATURES = 5
_TEST_ROWS = 20_000
_LAST_EPOCHS = 50  # a curve's steadiness is measured over this many epochs, just before the learning rate drops


def assumed_world(n_rows: int, n_labels: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Features, true labels and marks under Assumptions 1 and 2.

    The mark depends on the features. Given the mark, every non-empty set of the other labels is equally likely.
    """
    features = rng.normal(size=(n_rows, _FEATURES))
    keys = features @ generator(n_labels, "benchmark marks").normal(size=(_FEATURES, n_labels))
    marks = np.eye(n_labels, dtype=bool)[(keys + rng.gumbel(size=keys.shape)).argmax(1)]
    labels = np.zeros_like(marks)
    while len(empty := np.flatnonzero(~labels.any(1))):
        labels[empty] = (rng.random((len(empty), n_labels)) < 0.5) & ~marks[empty]
    return features, labels, marks


def true_risk(logits: np.ndarray, labels: np.ndarray) -> float:
    return float((np.logaddexp(0, logits) - labels * logits).sum(1).mean())


def estimated_risk(logits: np.ndarray, marks: np.ndarray) -> float:
    return float(BCE()(torch.tensor(logits), torch.tensor(marks)).mean())


def _least_squares_logits(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Fit a linear model to the true labels of the first half of the rows, and return its logits on the rest."""
    design = np.column_stack([features, np.ones(len(features))])
    half = len(features) // 2
    weights = np.linalg.solve(
        design[:half].T @ design[:half] + np.eye(design.shape[1]), design[:half].T @ labels[:half]
    )
    return np.asarray(4 * (design[half:] @ weights - 0.5))


def unbiased() -> None:
    features, labels, marks = assumed_world(2 * _TEST_ROWS, 6, generator(0, "benchmark world"))
    logits = _least_squares_logits(features, labels)
    truth = true_risk(logits, labels[_TEST_ROWS:])
    estimate = estimated_risk(logits, marks[_TEST_ROWS:])
    print(f"under the assumptions: true risk {truth:.2f}, estimate {estimate:.2f}")
    for name in ("scene", "yeast", "corel16k", "delicious"):
        table = Annotation().filter(load_dataset(conf_entry("dataset", name)))
        table = table.take(generator(0, "benchmark rows").permutation(len(table.labels)))
        logits = _least_squares_logits(dense(table.features).astype(float), table.labels)
        labels = table.labels[-len(logits) :]
        estimate = float(np.mean([estimated_risk(logits, Annotation().draw(labels, seed)) for seed in range(_DRAWS)]))
        size = f"{labels.sum(1).mean():.1f} of {labels.shape[1]} labels a row"
        print(f"{name} ({size}): true risk {true_risk(logits, labels):.2f}, estimate {estimate:.2f}")


def _minimiser(features: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """Return the weights of the linear model with the lowest estimated risk."""
    design = torch.tensor(np.column_stack([features, np.ones(len(features))]))
    mask = torch.tensor(marks)

    def risk_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = torch.tensor(flat, requires_grad=True)
        risk = BCE()(design @ weights.view(design.shape[1], -1), mask).mean()
        risk.backward()
        return risk.item(), np.asarray(weights.grad)

    start = np.zeros(design.shape[1] * marks.shape[1])
    return np.asarray(minimize(risk_and_gradient, start, jac=True, method="L-BFGS-B").x.reshape(design.shape[1], -1))


def excess_risks(sizes: list[int], n_labels: int, draws: int) -> np.ndarray:
    """Return, for each number of training rows, the mean risk above that of the best linear model.

    Under the assumptions, the estimate on many rows equals the risk, and is less noisy than the true labels' loss.
    """
    rng = generator(n_labels, "benchmark rate")
    features, _, marks = assumed_world(_TEST_ROWS, n_labels, rng)

    def risk(weights: np.ndarray) -> float:
        return estimated_risk(features @ weights[:-1] + weights[-1], marks)

    def risk_after_training(n_rows: int) -> float:
        training_features, _, training_marks = assumed_world(n_rows, n_labels, rng)
        return risk(_minimiser(training_features, training_marks))

    best = risk(_minimiser(features, marks))
    risks = [[risk_after_training(size) for _ in range(draws)] for size in sizes]
    return np.asarray(np.mean(risks, axis=1) - best)


def rate() -> None:
    sizes = [100, 200, 400, 800, 1600]
    for n_labels in (4, 8, 16, 32):
        excess = excess_risks(sizes, n_labels, _DRAWS)
        slope = np.polyfit(np.log(sizes), np.log(excess), 1)[0]
        print(
            f"K = {n_labels}:",
            *(f"n = {n}: {risk:.4f};" for n, risk in zip(sizes, excess, strict=True)),
            f"power of n {slope:.2f}",
        )


def candidate_slopes(loss: torch.nn.Module, probabilities: list[float], n_labels: int = 15) -> np.ndarray:
    """Return the gradient in an unmarked label's probability f, and in its logit, as (2, len(probabilities))."""
    f = torch.tensor(probabilities, dtype=torch.float64)[:, None].repeat(1, n_labels).requires_grad_()
    loss(f.logit(), torch.eye(n_labels)[[0] * len(f)]).sum().backward()
    assert f.grad is not None
    return np.array([f.grad[:, 1], (f.grad * f * (1 - f))[:, 1].detach()])


def gradients() -> None:
    probabilities = [0.001, 0.1, 0.5, 0.9, 0.999]
    print("An unmarked label among 15, at f =", *probabilities)
    for loss in (BCE(), MAE(), GDF()):
        in_f, in_logit = candidate_slopes(loss, probabilities)
        print(
            f"{type(loss).__name__}: in f",
            *(f"{slope:.3g}" for slope in in_f),
            "| in the logit",
            *(f"{slope:.3g}" for slope in in_logit),
        )


def curves(folder: Path) -> None:
    """Print, for each learning rate, the test average precision's peak, last value and mean step between epochs."""
    for record in sorted(Store(folder).records(), key=lambda record: record.dataset):
        if record.method in ("bce", "mae", "gdf"):
            by_rate = np.array(record.curves["average_precision"], dtype=float)
            for learning_rate, folds in zip(record.settings["method"]["training"]["rates"], by_rate, strict=True):
                mean = folds.mean(0)
                step = abs(np.diff(folds[:, _LAST_EPOCHS : 2 * _LAST_EPOCHS])).mean()
                summary = f"peak {mean.max():.3f} at epoch {mean.argmax() + 1}, last {mean[-1]:.3f}, step {step:.4f}"
                print(f"{record.dataset} {record.method} lr={learning_rate}: {summary}")


def main() -> None:
    claims = {claim.__name__: claim for claim in (unbiased, rate, gradients)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("claims", nargs="*")
    parser.add_argument("--curves", type=Path)
    options = parser.parse_args()
    for name in options.claims or (() if options.curves else claims):
        claims[name]()
    if options.curves:
        curves(options.curves)


if __name__ == "__main__":
    main()
