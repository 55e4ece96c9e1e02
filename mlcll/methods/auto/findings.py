"""What a fit found out about its evidence, or had to assume, in words."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mlcll.core.errors import listed
from mlcll.core.storable import Storable
from mlcll.methods.auto.edits import Attention

# From these values on, a thing is worth a sentence.
_NOTABLE_FAVOUR = 1.5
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
        """The sentence, given the names of all labels."""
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


def about_favour(favour: np.ndarray) -> list[Finding]:
    """From each label's favour, (K,)."""
    if (ratio := favour.max() / favour.min()) < _NOTABLE_FAVOUR:
        return []
    text = (
        f"Some labels seem to be favoured: marks go to {{labels}} up to {ratio:.1f} times as readily as to others. "
        "That is allowed for, but it hides how common each label is; an audit shows that."
    )
    return [Finding(text, tuple(np.argsort(-favour)[: min(3, len(favour) // 2)].tolist()))]


def about_wrong_marks(checked: int, hits: float, blind: float) -> Finding:
    """Of the `checked` marks, `hits` fell on a relevant label, where marking at random gives `blind`."""
    return Finding(
        f"Marks that an answer or the audit contradicts: {hits:.0f} of {checked}; "
        f"marking at random would give about {blind:.0f}."
    )


def about_trust(trust: float, earlier: str, yeses: float) -> Finding:
    """How far answers with so many `yeses` bear out the `earlier` evidence."""
    if yeses < _YESES_TO_JUDGE:
        return Finding(f"Too few answers are yes to test the {earlier}, which are taken much as they stand.")
    if trust < -_NO_TRUST:
        verdict = "they point the wrong way, as near misses do, and are read in reverse"
    elif trust < _NO_TRUST:
        verdict = "they say little about which rows have a label, and are all but ignored"
    else:
        verdict = "they are borne out" if trust > _FULL_TRUST else "they are borne out in part"
    return Finding(f"Tested against the answers and audited rows, the {earlier} get a trust of {trust:.2f}: {verdict}.")


def about_wrong_answers(error: float) -> list[Finding]:
    """From the fitted chance that an answer is wrong."""
    text = f"Roughly {error:.0%} of the answers seem to be wrong, which is allowed for."
    return [Finding(text)] if error > _NOTABLE_ERROR else []


def about_edits(attention: Attention) -> Finding:
    """How much one source of edits seems to notice."""
    edits = attention.edits
    added = f"about {attention.thoroughness:.0%} of the"
    name = repr(edits.source).replace("{labels}", "{ labels }")
    if not edits.is_feedback:
        who = name if edits.source else "the person who answered"
        return Finding(f"It is assumed that {who} adds {added} true labels that a screen lacks.")
    if attention.unlogged_share > _MOSTLY:
        rows = "seems to hold only rows that were changed, which is allowed for"
    else:
        rows = f"is taken to mean that {attention.read_share:.0%} of its unchanged rows were read"
    return Finding(f"The feedback {name} {rows}. It is assumed that its readers add {added} missing labels.")


def about_descriptions(unjudged: np.ndarray) -> list[Finding]:
    """From the labels that have a description and no evidence, (K,)."""
    text = "With no answer yet, these rest on their descriptions: {labels}."
    return [Finding(text, tuple(np.flatnonzero(unjudged).tolist()))] if unjudged.any() else []


def about_guesses(source: str, trust: np.ndarray | None, spread: float) -> Finding:
    """From the (K,) trust that people's evidence put in a source, or None if there is none."""
    start = f"The guesses of {source!r}".replace("{labels}", "{ labels }")
    if not spread:
        return Finding(f"{start} are the same for every row, and are left out.")
    if trust is None:
        return Finding(
            f"{start} are taken much as they stand: nothing has checked them. `mlcll ask` collects answers that do."
        )
    mean = float(trust.mean())
    if abs(mean) * spread < _LEAST_EFFECT_OF_GUESSES:
        return Finding(f"{start} add little to the other evidence, and are all but ignored.")
    return Finding(f"{start} get a trust of {mean:.2f}" + (": they are read in reverse." if mean < 0 else "."))
