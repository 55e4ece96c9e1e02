"""What the jobs of one dataset, annotation and seed have in common: the folds and the evidence."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress

import numpy as np

from mlcll.core.errors import listed, warn
from mlcll.core.evidence import Evidence, EvidenceTable
from mlcll.core.tables import SupervisedTable, take_rows
from mlcll.datasets.annotated import AnnotatedFolds
from mlcll.datasets.annotation import Annotation
from mlcll.datasets.folds import Fold, TrainingRows
from mlcll.experiment.job import Job
from mlcll.experiment.weights import FoldModel
from mlcll.features.picture_rows import Pictures
from mlcll.features.recipe import Recipe, fit_recipe, needs_recipe
from mlcll.methods.base import Scorer
from mlcll.validation.vetting import has_near_misses


def annotated_folds(job: Job, dataset: SupervisedTable) -> AnnotatedFolds:
    """Return the job's simulated evidence and its folds.

    Both engines get them from the DataModule. Other methods get the same ones without importing Lightning.
    """
    protocol = job.protocol
    if isinstance(dataset.features, Pictures) and job.needs_vectors:
        dataset = dataclasses.replace(dataset, features=dataset.features.encoded())
    # The ceiling is given the truth, so of the annotation only the choice of labels matters to it.
    annotation = Annotation(labels=job.annotation.labels) if job.method.is_oracle else job.annotation
    if not job.method.is_trained:
        return AnnotatedFolds.of(
            dataset,
            annotation,
            job.seed,
            protocol.folds,
            shuffle=protocol.shuffle,
            group_repeats=protocol.group_repeats,
        )
    from mlcll.lightning import ComplementaryDataModule

    data = ComplementaryDataModule(
        dataset,
        fold=None,
        seed=job.seed,
        annotation=annotation,
        folds=protocol.folds,
        shuffle=protocol.shuffle,
        group_repeats=protocol.group_repeats,
    )
    return data.annotated


@dataclass(frozen=True)
class Task:
    """Annotated folds, as one job uses them.

    Attributes:
        table: The rows and labels that the annotation kept, with the truth for scoring.
        rows: Those rows' numbers in the dataset.
        copy_groups: Equal for rows that must stay on one side of any split.
        audits: Gives a fold's own evidence, if the annotation audits some of its training rows.
        near_misses: Whether the marks look like rejected suggestions.
    """

    table: SupervisedTable
    rows: np.ndarray
    folds: list[Fold]
    evidence: Evidence
    copy_groups: np.ndarray | None
    audits: Callable[[TrainingRows], Evidence] | None = None
    near_misses: bool = False

    @classmethod
    def of(cls, job: Job, dataset: SupervisedTable) -> "Task":
        annotated = annotated_folds(job, dataset)
        table = annotated.table
        folds = annotated.folds[: job.protocol.max_folds]
        task = cls(table, annotated.rows, folds, annotated.evidence, annotated.copy_groups)
        if job.method.is_oracle:
            return dataclasses.replace(task, evidence=Evidence.of(~table.labels))
        if job.annotation.audit:
            return dataclasses.replace(task, audits=annotated.evidence_for)
        if task.evidence.marks.nnz and not task.evidence.judged_labels.all():
            unmarked = compress(table.label_names, ~task.evidence.judged_labels)
            warn(f"no row is marked with {listed(map(repr, unmarked))}")
        if isinstance(table.features, Pictures):
            return task
        return dataclasses.replace(task, near_misses=has_near_misses(task.training_table, job.seed))

    @property
    def training_table(self) -> EvidenceTable:
        """All that a learner is given: the features and the evidence, with no true label."""
        return EvidenceTable(self.table.features, self.evidence, copy_groups=self.copy_groups)

    def fold_model(self, fold: Fold, scorer: Scorer) -> FoldModel:
        """Return a fold's model as it is saved, with whatever turns the dataset's columns into its features."""
        features = self.table.features
        model = FoldModel(self.table.label_names, features.shape[1], self.rows[fold.test], scorer)
        if not needs_recipe(features):
            return model
        recipe = fit_recipe(take_rows(features, fold.train.rows))
        if isinstance(recipe, Recipe):
            return dataclasses.replace(
                model, recipe=recipe, num_features=recipe.transform(features[fold.test]).shape[1]
            )
        return dataclasses.replace(model, medians=recipe.imputer.statistics_.astype(np.float32))
