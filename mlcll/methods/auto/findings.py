"""What a fit found out about its evidence, or had to assume, in words."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np

from mlcll.core.errors import listed
from mlcll.core.storable import Storable
from mlcll.methods.auto.edits import Attention

# From these values on, a thing is worth a sentence.
_NOTABLE_PROPENSITY_RATIO = 1.5
_NOTABLE_ERROR = 0.04
_YESES_TO_JUDGE = 20
_MOSTLY = 0.9
_NO_TRUST = 0.15
_FULL_TRUST = 0.6
_LEAST_EFFECT_OF_GUESSES = 0.3  # in logits


@dataclass(frozen=True)
class Finding(Storable, tag="auto_finding"):
    """A sentence, in which `{labels}` stands for the names of the labels with these indices."""

    text: str
    labels: tuple[int, ...] = ()

    def describe(self, names: Sequence[object]) -> str:
        """Return the sentence, given the names of all labels."""
        return self.text.replace("{labels}", listed((repr(str(names[label])) for label in self.labels), 5))


ONLY_YES = Finding("Every answer is yes, so the noes were presumably not kept: the answers count as named labels.")
ONLY_NO = Finding("Every answer is no, so the yeses were presumably not kept: the answers count as marks.")
FEW_YESES = Finding("The few answers are all yes, so only the prior says which rows lack a label; collect some noes.")
NAMED_AMONG_OTHERS = Finding(
    "Named labels say only yes. It is assumed that each of a row's labels is as likely to be named as any other, "
    "and that rows have few labels beyond the named ones; --cardinality or an audit replaces that guess."
)
NAMED_AT_RANDOM = Finding(
    "Named labels say only yes. It is assumed that they were named on a random part of the rows that have them; "
    "how large a part is a guess, which --cardinality or an audit replaces."
)


def about_propensities(propensities: np.ndarray) -> list[Finding]:
    """Name the labels with the highest of the (K,) propensities, if they differ much."""
    if (ratio := propensities.max() / propensities.min()) < _NOTABLE_PROPENSITY_RATIO:
        return []
    text = (
        f"Some labels seem to be favoured: marks go to {{labels}} up to {ratio:.1f} times as readily as to others. "
        "That is allowed for, but it hides how common each label is; an audit shows that."
    )
    return [Finding(text, tuple(np.argsort(-propensities)[: min(3, len(propensities) // 2)].tolist()))]


def about_wrong_marks(checked: int, hits: float, by_chance: float) -> Finding:
    """Of the `checked` marks, `hits` fell on a relevant label, where marking at random gives `by_chance`."""
    return Finding(
        f"Marks that an answer or the audit contradicts: {hits:.0f} of {checked}; "
        f"marking at random would give about {by_chance:.0f}."
    )


def about_trust(trust: float, earlier: str, yeses: float) -> Finding:
    """Say how far answers with so many `yeses` confirm the `earlier` evidence."""
    if yeses < _YESES_TO_JUDGE:
        return Finding(f"Too few answers are yes to test the {earlier}, so the model takes them to be mostly right.")
    if trust < -_NO_TRUST:
        verdict = "point the wrong way, as rejected suggestions do, so they are read in reverse"
    elif trust < _NO_TRUST:
        verdict = "say little about which rows have a label, so they are all but ignored"
    elif trust > _FULL_TRUST:
        verdict = "are informative, so the model leans on them"
    else:
        verdict = "are only partly informative, so they count for less"
    return Finding(f"The answers and audited rows show that the {earlier} {verdict} (weight {trust:.2f}).")


def about_wrong_answers(error: float) -> list[Finding]:
    """Report the fitted chance that an answer is wrong, if it is high."""
    text = f"Roughly {error:.0%} of the answers seem to be wrong, which is allowed for."
    return [Finding(text)] if error > _NOTABLE_ERROR else []


def about_edits(attention: Attention) -> Finding:
    """Say how much one source of edits seems to notice."""
    edits = attention.edits
    added = f"about {attention.thoroughness:.0%} of the"
    source = PurePath(edits.source).name if edits.is_feedback else edits.source  # a model file holds no folder
    name = repr(source).replace("{labels}", "{ labels }")
    if not edits.is_feedback:
        who = name if edits.source else "the person who answered"
        return Finding(f"It is assumed that {who} adds {added} true labels that a screen lacks.")
    if attention.unlogged_share > _MOSTLY:
        rows = "seems to hold only rows that were changed, which is allowed for"
    else:
        rows = f"is taken to mean that {attention.read_share:.0%} of its unchanged rows were read"
    return Finding(f"The feedback {name} {rows}. It is assumed that its readers add {added} missing labels.")


def about_descriptions(unjudged: np.ndarray) -> list[Finding]:
    """Name the labels that have a description and no evidence, from their (K,) mask."""
    text = "With no answer yet, these rest on their descriptions: {labels}."
    return [Finding(text, tuple(np.flatnonzero(unjudged).tolist()))] if unjudged.any() else []


def about_guesses(source: str, trust: np.ndarray | None, spread: float) -> Finding:
    """Say what a source's guesses are worth, from the (K,) trust that people's evidence put in them, if any."""
    start = f"The guesses of {source!r}".replace("{labels}", "{ labels }")
    if not spread:
        return Finding(f"{start} are the same for every row, and are left out.")
    if trust is None:
        return Finding(
            f"{start} are taken to be mostly right, as nothing has checked them. Use `mlcll ask` to check them."
        )
    mean = float(trust.mean())
    if abs(mean) * spread < _LEAST_EFFECT_OF_GUESSES:
        return Finding(f"{start} add little to the other evidence, and are all but ignored.")
    if mean < 0:
        return Finding(f"{start} contradict the other evidence, so they are read in reverse (weight {mean:.2f}).")
    return Finding(f"{start} agree with the other evidence, so the model uses them (weight {mean:.2f}).")
