"""One group's epoch of SGD, and its scores. Weights are (D + 1, members * padded K), the bias last."""

from typing import Any, NamedTuple

import numpy as np

from mlcll.stack.kernel.compiling import compiled, inlined
from mlcll.stack.kernel.formulas import EPR, Losses, apply_losses
from mlcll.stack.kernel.products import Features, backward, forward
from mlcll.stack.kernel.vectors import LANES, load, store

# A batch goes through in pieces of this many rows, whose logits stay in the cache between the two products.
_PIECE = 64
# A weight that waited for more steps than this catches up in several jumps.
_LONGEST_JUMP = 1024


class Targets(NamedTuple):
    """The evidence as a CSR matrix. Cells that it does not store take their values from `blank`, (1, padded K)."""

    blank: np.ndarray
    starts: np.ndarray
    labels: np.ndarray
    values: np.ndarray


class Sgd(NamedTuple):
    """velocity = momentum * velocity + decay * weight + gradient, then weight -= rate * velocity."""

    rates: np.ndarray  # (M,)
    momentum: np.float32
    decay: np.float32
    idle: np.ndarray  # (steps + 1, M, 2, 2): what so many steps with no gradient do to (weight, velocity)

    @classmethod
    def of(cls, rates: np.ndarray, momentum: float, decay: float) -> "Sgd":
        """Build the settings. A step without a gradient is linear, so any number of them is a power of one matrix."""
        step = np.array([[[1 - rate * decay, -rate * momentum], [decay, momentum]] for rate in rates])
        powers = np.stack([np.broadcast_to(np.eye(2), step.shape), step])
        with np.errstate(all="ignore"):  # a learning rate that diverges shows in the weights
            while len(powers) <= _LONGEST_JUMP:
                powers = np.concatenate([powers, powers[-1] @ powers[1:]])
            powers[:, :, 0, 0] -= 1  # the weight's change, which float32 would lose beside 1
            return cls(rates.astype(np.float32), np.float32(momentum), np.float32(decay), powers.astype(np.float32))


@compiled
def _scratch(n_rows: int, width: int) -> Any:
    """Allocate a matrix that starts on a cache line, since a vector that straddles two lines costs two loads."""
    room = np.empty(n_rows * width + LANES, np.float32)
    skip = -(np.int64(room.ctypes.data) // 4) % LANES
    return room[skip : skip + n_rows * width].reshape(n_rows, width)


@inlined
def _piece_size(losses: Losses, batch: int) -> int:
    """Return how many rows go through at once. EPR depends on its whole batch, so it must see all of it."""
    for formula in losses.formulas:
        if formula == EPR:
            return batch
    return _PIECE


@inlined
def _gather_targets(targets: Targets, rows: Any, out: Any, marks: Any) -> None:
    blank, starts, labels, values = targets
    for place, row in enumerate(rows):
        for label in range(0, out.shape[1], LANES):
            store(out, place, label, load(blank, 0, label))
        for entry in range(starts[row], starts[row + 1]):
            out[place, labels[entry]] = values[entry]
        marks[place] = starts[row + 1] - starts[row]


@inlined
def _catch_up(idle: Any, weights: Any, velocity: Any, feature: int, steps: int, padded: int) -> None:
    """Apply the momentum and the weight decay of the `steps` in which this feature had no gradient."""
    while steps > 0:
        jump = min(steps, len(idle) - 1)
        steps -= jump
        for member in range(idle.shape[1]):
            for column in range(member * padded, (member + 1) * padded, LANES):
                w = load(weights, feature, column)
                v = load(velocity, feature, column)
                store(weights, feature, column, w + (idle[jump, member, 0, 0] * w + idle[jump, member, 0, 1] * v))
                store(velocity, feature, column, idle[jump, member, 1, 0] * w + idle[jump, member, 1, 1] * v)


@inlined
def _touch(features: Features, rows: Any, seen: Any, touched: Any) -> int:
    """List the features that the rows hold, after the bias, and count them. `seen` is all False before and after."""
    dense, starts, columns, _ = features
    if len(dense):
        return len(seen)
    count = 1
    for row in rows:
        for entry in range(starts[row], starts[row + 1]):
            touched[count] = columns[entry]  # kept only if it is new, which spares a branch that cannot be predicted
            count += not seen[columns[entry]]
            seen[columns[entry]] = True
    for feature in touched[:count]:
        seen[feature] = False
    return count


@compiled
def train_epoch(
    features: Features, targets: Targets, losses: Losses, sgd: Sgd, order: Any, batch: int, weights: Any, velocity: Any
) -> None:
    """Step through the rows in `order`. A weight whose feature a batch lacks waits, and catches up when needed."""
    rates, momentum, decay, idle = sgd
    n_inputs, width = weights.shape
    padded = targets.blank.shape[1]
    size = _piece_size(losses, batch)
    logits = _scratch(size, width)
    wanted = _scratch(size, padded)
    marks = np.empty(size, np.uint64)
    gathered = _scratch(size, features.dense.shape[1])
    seen = np.empty(n_inputs, np.bool_)
    touched = np.empty(n_inputs + 1, np.int64)
    steps_taken = np.empty(n_inputs, np.int64)
    n_steps = (len(order) + batch - 1) // batch
    for feature in range(n_inputs):
        seen[feature] = False
        steps_taken[feature] = 0
        touched[feature] = n_inputs - 1 - feature
    for step in range(n_steps):
        rows = order[step * batch : (step + 1) * batch]
        active = touched[: _touch(features, rows, seen, touched)]
        for feature in active:
            _catch_up(idle, weights, velocity, feature, step - steps_taken[feature], padded)
            steps_taken[feature] = step + 1
            for column in range(0, width, LANES):
                kept = momentum * load(velocity, feature, column) + decay * load(weights, feature, column)
                store(velocity, feature, column, kept)
        for start in range(0, len(rows), size):
            piece = rows[start : start + size]
            _gather_targets(targets, piece, wanted, marks)
            forward(features, piece, weights, gathered, logits)
            apply_losses(losses, logits, wanted, marks, len(piece), 1 / len(rows), None)
            backward(features, piece, gathered, logits, velocity)
        for feature in active:
            for member in range(len(rates)):
                for column in range(member * padded, (member + 1) * padded, LANES):
                    moved = load(weights, feature, column) - rates[member] * load(velocity, feature, column)
                    store(weights, feature, column, moved)
    for feature in range(n_inputs):
        _catch_up(idle, weights, velocity, feature, n_steps - steps_taken[feature], padded)


@compiled
def score(features: Features, targets: Targets, losses: Losses, rows: Any, weights: Any, means: Any, out: Any) -> None:
    """Add the members' mean losses to `means`, (M,), and write logits to `out`, (M, rows, K). Either may be empty."""
    padded = targets.blank.shape[1]
    size = _piece_size(losses, len(rows)) if len(means) else _PIECE
    logits = _scratch(size, weights.shape[1])
    wanted = _scratch(size, padded)
    marks = np.empty(size, np.uint64)
    gathered = _scratch(size, features.dense.shape[1])
    for start in range(0, len(rows), size):
        piece = rows[start : start + size]
        forward(features, piece, weights, gathered, logits)
        if len(means):
            _gather_targets(targets, piece, wanted, marks)
            apply_losses(losses, logits, wanted, marks, len(piece), 1 / len(rows), means)
        for member in range(len(out)):
            for place in range(len(piece)):
                for label in range(out.shape[2]):
                    out[member, np.uint64(start + place), label] = logits[place, np.uint64(member * padded + label)]
