"""The table with its labels: what people said where they did, the model's predictions elsewhere, and which is which."""

from collections.abc import Iterator
from itertools import compress

import numpy as np
from scipy import sparse

from mlcll.core.repeats import first_copies
from mlcll.core.tables import row_blocks
from mlcll.features.frame import Frame
from mlcll.tagger.model_file import Model
from mlcll.tagger.sets import SetChoice
from mlcll.tagger.training_data import TrainingData

_COLUMNS = "labels", "answered_yes", "answered_no", "predicted"
_BLOCK_CELLS = 250_000


def labelled_rows(model: Model, data: TrainingData) -> Iterator[list[str]]:
    """Yield a header, and then a line for each row. Where people disagree evenly, the model decides."""
    read = set(model.recipe.names)  # which lacks any column that gave the labels away
    whole_frame = Frame(tuple(column for column in data.frame.columns if column.name in read))
    known = data.table.evidence
    firsts = first_copies(data.frame)
    join = (model.label_separator or ";").join
    yes, no = known.answer_counts()
    copies = sparse.csr_array(
        (np.ones(len(firsts), np.int32), (firsts, np.arange(len(firsts)))), shape=(len(firsts),) * 2
    )
    corrections = sum(edits.final.astype(np.int32) - edits.shown.astype(np.int32) for edits in known.edits)
    net_yeses = copies @ (yes + known.named - no - known.marks + corrections)  # equal rows share their answers
    yield [data.options.id or "id", *_COLUMNS]
    for block in row_blocks(len(firsts), len(model.labels), _BLOCK_CELLS):
        frame = whole_frame[np.arange(block.start, block.stop)]
        said = net_yeses[firsts[block]].toarray()
        features = model.recipe.transform(frame)
        scores = model.scorer.scores(features)
        predicted = SetChoice().apply(model, scores, model.knows(frame, features)) & (said == 0)
        labels = predicted | (said > 0)
        if structure := model.structure:  # an answer also overrules the predictions that it settles
            predicted &= ~structure.settled(said > 0, said < 0)
            labels = structure.consistent_sets(predicted | (said > 0), scores)
        for name, *sets in zip(data.ids[block], labels, said > 0, said < 0, predicted, strict=True):
            yield [name, *(join(compress(model.labels, flags)) for flags in sets)]
