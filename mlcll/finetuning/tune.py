"""Fine-tuning from start to end: a trial that held-out evidence judges, and then training on all of the evidence."""

import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit

from mlcll.core import cache
from mlcll.core.evidence import EvidenceTable
from mlcll.core.seeds import child_seed, generator
from mlcll.core.tables import Matrix, as_matrix
from mlcll.datasets.folds import TrainingRows
from mlcll.features import torch_texts
from mlcll.features.frame import Column, Frame
from mlcll.features.recipe import Recipe, encoded
from mlcll.features.steps import EmbeddingStep
from mlcll.features.text_encoder import TextEncoder
from mlcll.features.text_model import TextReader
from mlcll.features.tuned_weights import TunedWeights
from mlcll.finetuning.network import Encoder, TextNetwork, TokenisedColumn, keep_frozen_states
from mlcll.finetuning.schedule import Epochs
from mlcll.finetuning.targets import soft_targets
from mlcll.finetuning.training import has_bfloat16, train
from mlcll.finetuning.verdict import Verdict, compare_sets, judge
from mlcll.methods.auto.basis import sample_rows
from mlcll.methods.auto.calibration import shift_to
from mlcll.methods.auto.method import Auto
from mlcll.methods.auto.scaling import Scaler
from mlcll.methods.auto.scorer import AutoScorer
from mlcll.methods.auto.sets import Grounds, choose_thresholds
from mlcll.methods.fine_tuned import FineTunedScorer, HeadInputs
from mlcll.training.selection import HELD_OUT_SHARE, hold_out
from mlcll.training.settings import Hardware, resolve_accelerator
from mlcll.validation.copies import split_units

_MOST_HELD_OUT_ROWS = 600
_MOST_GUESSED_ROWS = 10_000
_MOST_UNSEEN_ROWS = 400  # that have no evidence, and help to set the thresholds
_MOST_ROWS_FOR_THE_HEAD = 10_000
_MOST_OTHER_COLUMNS = 1000  # that the head reads; the word model reads them all
_CHECKPOINTS = "tuning-v1"


class FineTuned(NamedTuple):
    recipe: Recipe
    scorer: FineTunedScorer


def _only_columns(features: Matrix, is_kept: np.ndarray) -> Matrix:
    """Return the features with zeros in the other columns, which `auto` then ignores."""
    return as_matrix(features @ sparse.diags_array(is_kept.astype(np.float32)))


def _head_inputs(recipe: Recipe, features: Matrix) -> HeadInputs:
    kinds = recipe.step_kinds
    counts = np.where(np.isin(kinds, ("text", "embedding")), 0, (features != 0).sum(0))
    is_read = (counts > 0) & (np.argsort(-counts, kind="stable").argsort() < _MOST_OTHER_COLUMNS)
    return HeadInputs(np.flatnonzero(kinds == "embedding"), Scaler.fit(_only_columns(features, is_read)))


def _with_vectors(frame: Frame, vectors: dict[str, np.ndarray], encoder: TextEncoder) -> Frame:
    """Return the frame with these vectors, by column, which are of the passages that the recipe reads."""
    columns = (
        Column(column.name, "embedding", vectors[column.name], encoder, is_of_passages=True)
        if column.kind == "embedding"
        else column
        for column in frame.columns
    )
    return Frame(tuple(columns))


class FineTuning:
    """Fine-tunes the text encoder of a recipe, on the table that `auto` was fitted to."""

    def __init__(self, method: Auto, recipe: Recipe, table: EvidenceTable, seed: int) -> None:
        self._method = method
        self._recipe = recipe
        self._seed = seed
        self._frame: Frame = table.features
        self._table = encoded(table, recipe)
        self._texts = recipe.encoded_texts(self._frame)
        self._source: TextEncoder = next(step.source for step in recipe.steps if step.kind == "embedding")  # type: ignore[assignment]
        self._inputs = _head_inputs(recipe, self._table.features)
        self._accelerator = resolve_accelerator(Hardware())

        evidence = table.evidence
        self._all_rows = np.arange(evidence.shape[0])
        informed = np.flatnonzero(evidence.informed)
        self._units = split_units(table, informed)
        share = min(HELD_OUT_SHARE, _MOST_HELD_OUT_ROWS / len(informed))
        _, self._held_out = hold_out(TrainingRows(informed, seed), self._units, share)
        # Copies of a held-out row stay out of the trial too, even those that have only guesses.
        self._trial_rows = np.flatnonzero(~np.isin(self._units, self._units[self._held_out]))
        guessed = np.setdiff1d(np.concatenate([informed, *(guesses.rows for guesses in evidence.guesses)]), informed)
        rng = generator(seed, "fine-tuning")
        self._taught = np.union1d(informed, guessed[sample_rows(len(guessed), _MOST_GUESSED_ROWS, rng)])
        unseen = np.setdiff1d(self._all_rows, self._taught)
        self._unseen = unseen[sample_rows(len(unseen), _MOST_UNSEEN_ROWS, rng)]

    def run(self) -> tuple[Verdict, FineTuned | None]:
        """Return what the trial showed, and the tuned model if it is the better one."""
        teacher, reading, grounds = self._method.learn_and_read(self._table, self._seed)
        self._log_ratios = reading.log_ratios(self._taught, teacher.left_out)
        trial_teacher = self._method.learn(self._table.take(self._trial_rows), self._seed)
        self._start_network(trial_teacher)
        epochs = Epochs.for_rows(len(self._taught))

        trial_places = np.flatnonzero(np.isin(self._taught, self._trial_rows))
        checkpoints = [self._train(trial_places, trial_teacher, self._trial_rows, epochs.trial, "trial")]
        verdict, trial_model = self._judge(trial_teacher, grounds)
        tuned = None
        if verdict.is_used:
            # The held-out rows come twice in each epoch, to catch up with the others.
            places = np.append(np.arange(len(self._taught)), self._taught.searchsorted(self._held_out))
            checkpoints.append(self._train(places, teacher, self._all_rows, epochs.final, "all rows"))
            scorer = dataclasses.replace(
                trial_model, word_model=self._word_model(self._all_rows), **self._weighted_head(verdict)
            )
            tuned = FineTuned(self._tuned_recipe(), scorer)
        for checkpoint in checkpoints:
            checkpoint.unlink(missing_ok=True)
        return verdict, tuned

    def _start_network(self, teacher: AutoScorer) -> None:
        source = self._source
        model = torch_texts.load(source.name, source.commit, "float32", on_cpu=True)
        if self._accelerator == "cpu" and has_bfloat16("cpu"):  # there, the fused kind takes over half of a step
            torch_texts.use_plain_attention(model)
        self._reader = TextReader(torch_texts.TorchTexts(model), source.prompt)
        encoder = Encoder(model, source.name)
        self._columns = [TokenisedColumn(texts[self._taught], self._reader, encoder) for texts in self._texts.values()]
        if self._accelerator == "cpu":  # a GPU computes them sooner than it is sent them
            keep_frozen_states(self._columns, encoder)
        sample = sample_rows(len(self._trial_rows), _MOST_ROWS_FOR_THE_HEAD, generator(self._seed, "head"))
        features = self._table.features[self._trial_rows[sample]]
        self._network = TextNetwork(encoder, len(source.fingerprint), self._inputs(features), teacher.scores(features))
        self._others = self._inputs(self._table.features[self._taught])[:, len(self._inputs.vector_columns) :].copy()

    def _train(
        self, places: np.ndarray, teacher: AutoScorer, teachers_rows: np.ndarray, epochs: int, name: str
    ) -> Path:
        """Train on these places among the taught rows, and return the checkpoint's path."""
        rows = self._taught[places]
        logits = teacher.scores(self._table.features[rows])
        log_ratios = self._log_ratios[places]
        if left_out := teacher.left_out:  # or a cell's evidence would count twice
            in_left_out = left_out.places(teachers_rows.searchsorted(rows))
            logits = np.where((in_left_out >= 0)[:, None] & (log_ratios != 0), left_out.logits[in_left_out], logits)
        targets = soft_targets(logits, log_ratios, self._table.evidence.take(rows))
        texts = ["\0".join(column[rows]) for column in self._texts.values()]
        settings = self._source.method, self._source.revision, self._seed, epochs, self._accelerator, name
        checkpoint = _checkpoint_path(repr((settings, texts)), [*targets, self._others[places]])
        train(
            self._network,
            self._columns,
            self._others,
            places,
            targets,
            epochs=epochs,
            seed=child_seed(self._seed, name),
            accelerator=self._accelerator,
            checkpoint=checkpoint,
            title=f"Fine-tuning ({name})",
        )
        cache.trim(checkpoint.parent.iterdir() if checkpoint.exists() else (), checkpoint)
        return checkpoint

    def _word_model(self, rows: np.ndarray) -> AutoScorer:
        """Fit `auto` on these rows, without the texts' vectors."""
        table = self._table.take(rows)
        is_kept = self._recipe.step_kinds != "embedding"
        descriptions = None if table.descriptions is None else _only_columns(table.descriptions, is_kept)
        table = dataclasses.replace(table, features=_only_columns(table.features, is_kept), descriptions=descriptions)
        return dataclasses.replace(self._method.learn(table, self._seed), left_out=None)

    def _frame_as_tuned(self, rows: np.ndarray, encoder: TextEncoder) -> Frame:
        """Return these rows, encoded by the network as it now is, and in the way in which a tagger will read them."""
        vectors = {}
        for name, texts in self._texts.items():
            vectors[name] = np.zeros((len(rows), len(self._source.fingerprint)), np.float32)
            if len(present := np.flatnonzero(texts[rows] != "")):
                vectors[name][present] = self._reader(texts[rows][present].tolist())
        return _with_vectors(self._frame[rows], vectors, encoder)

    def _weighted_head(self, verdict: Verdict) -> dict[str, Any]:
        weights, intercept = self._network.head()
        factor = np.float32(verdict.network_weight)
        return {"weights": factor * weights, "intercept": factor * intercept + np.float32(verdict.shift)}

    def _judge(self, teacher: AutoScorer, grounds: Grounds) -> tuple[Verdict, FineTunedScorer]:
        """Judge the trial, and return it as a model whose thresholds come from rows that it has not seen."""
        held_out = slice(len(self._held_out))
        rows = np.append(self._held_out, self._unseen)
        features = self._recipe.transform(self._frame_as_tuned(rows, self._source))
        word_model = self._word_model(self._trial_rows)
        weights, intercept = self._network.head()
        network_logits = self._inputs(features) @ weights + intercept
        word_logits = word_model.scores(features)
        frozen_logits = teacher.scores(self._table.features[self._held_out])
        log_ratios = self._log_ratios[self._taught.searchsorted(self._held_out)]
        verdict = judge(
            frozen_logits, network_logits[held_out], word_logits[held_out], log_ratios, self._units[self._held_out]
        )

        logits = verdict.network_weight * network_logits + verdict.word_model_weight * word_logits
        if cardinality := self._method.cardinality:
            verdict = dataclasses.replace(verdict, shift=shift_to(logits, cardinality))
        logits += verdict.shift
        model = FineTunedScorer(
            self._inputs,
            **self._weighted_head(verdict),
            structure=self._table.structure,
            word_model=word_model,
            word_model_weight=verdict.word_model_weight,
            **choose_thresholds(expit(logits), grounds, self._method.sets, self._method.threshold),
        )
        tuned_sets = model.sets(model.scores(features)[held_out])
        comparison = compare_sets(teacher.sets(frozen_logits), tuned_sets, self._table.evidence.take(self._held_out))
        return dataclasses.replace(verdict, comparison=comparison), model

    def _tuned_recipe(self) -> Recipe:
        weights = TunedWeights.of(self._network.encoder.model)
        encoder = dataclasses.replace(self._source, pinned=self._source.revision, tuned=weights)
        sample = sample_rows(len(self._all_rows), _MOST_UNSEEN_ROWS, generator(self._seed, "typical texts"))
        columns = self._frame_as_tuned(sample, encoder).columns
        steps = (
            EmbeddingStep.fit(column) if step.kind == "embedding" else step
            for step, column in zip(self._recipe.steps, columns, strict=True)
        )
        return dataclasses.replace(self._recipe, steps=tuple(steps))


def _checkpoint_path(description: str, arrays: Sequence[np.ndarray]) -> Path:
    """Return a path that only a training run with the very same inputs has."""
    digest = hashlib.sha256(description.encode(errors="replace"))
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return cache.cache_dir() / _CHECKPOINTS / f"{digest.hexdigest()[:32]}.ckpt"
