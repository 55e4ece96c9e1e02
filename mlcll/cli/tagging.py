"""`mlcll fit`, `predict` and `evaluate`. Their flags are `Tagger`'s keywords."""

from pathlib import Path
from typing import Any

from mlcll.core.files import protect
from mlcll.tagger.tagger import Tagger


def fit(file: Path, out: Path, **flags: Any) -> None:
    protect(out, file)
    Tagger.fit(file, say=print, **flags).save(out)
    print("The only guard against skewed marks is an audit: list the true labels of about a hundred rows, and run")
    print(f"  mlcll evaluate MODEL FILE --true-labels COLUMN\nSaved {out}")


def predict(model: Path, file: Path, out: Path, **flags: Any) -> None:
    protect(out, file, model)
    tagger = Tagger.load(model)
    print(f"Wrote {tagger.predict(file, out=out, **flags)} rows to {out}. The figures per label are {tagger.figures}.")


def evaluate(model: Path, file: Path, **flags: Any) -> None:
    print(Tagger.load(model).evaluate(file, **flags))
