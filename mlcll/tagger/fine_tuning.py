"""`fit --tune` for a tagger: refusing what cannot be tuned, swapping the tuned model in, and suggesting the flag."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from mlcll.core.errors import MlcllError
from mlcll.core.installs import needed_by
from mlcll.features.recipe import Recipe
from mlcll.finetuning.schedule import expected_seconds, is_likely_to_pay
from mlcll.finetuning.verdict import Verdict
from mlcll.methods.auto.method import Auto
from mlcll.methods.base import Method, Scorer, WrappingScorer
from mlcll.tagger.options import FitOptions
from mlcll.validation.copies import split_units
from mlcll.validation.pipeline import Fit

_FEWEST_ROWS = 150  # a fifth of them is held out, and fewer could not tell two models apart
_SECONDS_A_MINUTE = 60


class Tuning(NamedTuple):
    """The tagger's parts, and the lines for its summary."""

    recipe: Recipe
    scorer: Scorer
    verdict: Verdict | None
    lines: list[str]


def require_tunable(method: Method, options: FitOptions) -> None:
    """Raise an error, before any slow work, if `--tune` cannot be used with these settings."""
    if not isinstance(method, Auto):
        raise MlcllError("--tune works only with the method auto, with no settings to choose among")
    if not options.encoder:
        raise MlcllError("--tune needs --encoder, such as sentence-transformers/all-MiniLM-L6-v2 for English")
    if options.encoder_runtime == "onnx" or options.encoder_precision == "int8":
        raise MlcllError("--tune trains the encoder under torch; `mlcll export` then gives it as ONNX in int8")
    with needed_by("--tune", "encoder"):
        import sentence_transformers  # noqa: F401


def _with_innermost(scorer: Scorer, new: Scorer) -> Scorer:
    if isinstance(scorer, WrappingScorer):
        return dataclasses.replace(scorer, inner=_with_innermost(scorer.inner, new))  # type: ignore[type-var]
    return new


def fine_tune(method: Method, fit: Fit, seed: int) -> Tuning:
    """Fine-tune the fit's text encoder. The fit's own parts are returned unless held-out evidence shows a gain."""
    assert isinstance(method, Auto)
    table = fit.learned_table
    if not any(step.kind == "embedding" for step in fit.recipe.steps):
        raise MlcllError("--tune needs a column of text; name one with --text")
    informed = np.flatnonzero(table.evidence.informed)
    if (n_rows := len(np.unique(split_units(table, informed)[informed]))) < _FEWEST_ROWS:
        line = (
            f"Not fine-tuned: only {n_rows} rows have evidence from people, not counting near copies. It takes "
            f"{_FEWEST_ROWS} to tell whether tuning pays."
        )
        return Tuning(fit.recipe, fit.scorer, Verdict(False, 0.0, -math.inf, math.inf, 0), [line])
    with needed_by("--tune"):
        from mlcll.finetuning.tune import FineTuning
    verdict, tuned = FineTuning(method, fit.recipe, table, seed).run()
    if not tuned:
        return Tuning(fit.recipe, fit.scorer, verdict, [str(verdict)])
    note = "Any check and estimate above are of the model before fine-tuning. `mlcll evaluate` measures the tuned one."
    return Tuning(tuned.recipe, _with_innermost(fit.scorer, tuned.scorer), verdict, [str(verdict), note])


def without_tuning(method: Method, fit: Fit) -> Tuning:
    """Return the fit's own parts, with a line that suggests `--tune` where that is likely to pay."""
    table = fit.learned_table
    widths = [step.width for step in fit.recipe.steps if step.kind == "embedding"]
    lines = []
    if isinstance(method, Auto) and widths and is_likely_to_pay(table.evidence):
        texts = table.features[np.flatnonzero(table.evidence.informed)].texts
        minutes = math.ceil(expected_seconds(texts, widths[0]) / _SECONDS_A_MINUTE)
        lines.append(
            "There is enough evidence for --tune, which fine-tunes the encoder, to be likely to pay. "
            f"It would take roughly {minutes} min on this machine's CPU, or half that if it has bfloat16."
        )
    return Tuning(fit.recipe, fit.scorer, None, lines)
