"""The ways in which cells, and the estimator's C, list labels."""

import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import GridSearchCV

from mlcll import ComplementaryClassifier, MlcllError, MlcllWarning
from mlcll.core.errors import file_error
from mlcll.evidence.label_arrays import read_marks
from mlcll.evidence.label_column import LabelColumn, LabelIndex, LabelRules, distinct_labels
from mlcll.tagger.fitting import FitOptions, read_training_data

pytestmark = pytest.mark.filterwarnings("error::mlcll.MlcllWarning")


def sets_in(cells, **rules):
    column = LabelColumn(cells, LabelRules(**rules), lambda row, cause: file_error("t.csv", cause, row + 2))
    names = np.array(column.names())
    return [set(names[row]) for row in column.matrix(column.names()).toarray()]


WORDS = ["billing", "C#", "C++", "New York", "it's", "žádost", "账单", "a/b test", "250.00", "038.9", "7", "x_y"]
AWKWARD = ["one, two", 'say "hi"', "p;q", "r|s", "[t]", "back\\slash", "None"]
# Each form, the names that it can hold, and the separator that it needs.
FORMS = {
    "semicolons": ("; ".join, WORDS, None),
    "wide semicolons": ("\uff1b".join, WORDS, None),
    "wide commas": ("\uff0c".join, WORDS, ","),
    "bars": ("|".join, WORDS, None),
    "lines": ("\n".join, WORDS, None),
    "python": (repr, WORDS + AWKWARD, None),
    "tuple": (lambda names: repr(tuple(names)), WORDS + AWKWARD, None),
    "set": (lambda names: repr(set(names)), WORDS + AWKWARD, None),
    "numpy": (lambda names: str(np.array(names)), WORDS + AWKWARD, None),
    "numpy scalars": (lambda names: repr(list(np.array(names))), WORDS + AWKWARD, None),
    "json": (json.dumps, WORDS + AWKWARD, None),
    "label studio": (lambda names: names[0] if len(names) == 1 else json.dumps({"choices": names}), WORDS, None),
    "python choices": (lambda names: repr({"choices": names}), WORDS + AWKWARD, None),
    "spacy": (lambda names: json.dumps({name: float(name in names) for name in WORDS}), WORDS, None),
    "r": (lambda names: f"c({json.dumps(names, ensure_ascii=False)[1:-1]})" if names else "character(0)", WORDS, None),
    "spark": (lambda names: f"[{', '.join(names)}]", WORDS, None),
    "postgresql": (lambda names: "{" + ",".join(f'"{x}"' if " " in x else x for x in names) + "}", WORDS, None),
    "stack exchange": (lambda names: "".join(f"<{name}>" for name in names), WORDS, None),
    "commas": (", ".join, WORDS, ","),
    "doccano": ("#".join, [name for name in WORDS if "#" not in name], "#"),
    "spaces": (" ".join, [name for name in WORDS if " " not in name], " "),
}


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=20)
@given(st.data())
def test_label_sets_round_trip(form, data):
    write, names, separator = FORMS[form]
    rows = data.draw(st.lists(st.lists(st.sampled_from(names), unique=True, max_size=4), min_size=1, max_size=8))
    assert sets_in(list(map(write, rows)), separator=separator) == list(map(set, rows))


@given(
    st.lists(st.lists(st.booleans(), min_size=4, max_size=4), min_size=1, max_size=6),
    st.sampled_from(
        [
            str,
            json.dumps,
            lambda bits: str(np.array(bits, dtype=float)),
            lambda bits: str(tuple(map(int, bits))),
            *(lambda bits, sign=sign: sign.join(str(int(bit)) for bit in bits) for sign in ("", " ", ",", ";")),
        ]
    ),
)
def test_vectors_round_trip_in_the_given_order(rows, write):
    cells, order = [*map(write, rows), ""], ["d", "b", "a", "c"]
    assert sets_in(cells, known=order) == [*({*np.array(order)[bits]} for bits in rows), set()]
    with pytest.raises(MlcllError, match=r"line 2: .* vector of 4 .*in order, with --labels"):
        sets_in(cells)
    with pytest.raises(MlcllError, match="there are 3 labels"):
        sets_in(cells, known=order[:3])


def test_a_model_keeps_the_order_of_its_vectors_and_says_when_it_assumes_one():
    table = pd.DataFrame({"x": [1, 2], "no": [[1, 0, 0], np.array([0, 1, 1])]})
    data = read_training_data(table, FitOptions("no", labels=["z", "a", "m"]))
    assert (data.labels, data.table.mask.tolist()) == (("z", "a", "m"), [[1, 0, 0], [0, 1, 1]])
    with pytest.warns(MlcllWarning, match="in the order z, a, m"):
        assert sets_in(["[0, 0, 1]"], known=data.labels, is_order_assumed=True) == [{"m"}]


@pytest.mark.parametrize("joint", ["#", " ", ",", "/", "+", "_", " and ", "-"])
@pytest.mark.parametrize("sizes", [(1, 2), (2,), (2, 3)])
def test_joined_labels_stop_and_name_the_separator_that_reads_them(joint, sizes):
    rng = np.random.default_rng(0)
    rows = [sorted(rng.permutation(["ant", "bee", "cat", "dog"])[: rng.choice(sizes)]) for _ in range(40)]
    cells = list(map(joint.join, rows))
    with pytest.raises(MlcllError) as stop:
        sets_in(cells)
    assert f"--label-separator {joint!r} if several" in str(stop.value)
    assert sets_in(cells, separator=joint) == list(map(set, rows))
    assert sets_in(cells, separator=";") == [{cell} for cell in cells]


@pytest.mark.parametrize(
    "names",
    [
        ["C#", "C", "F#", "C++"],
        ["New York", "New Jersey", "New Mexico", "North Dakota", "South Dakota"],
        ["food#price", "food#quality", "drinks#price", "drinks#quality"],
        ["card_lost", "card_stolen", "pin_lost", "lost_parcel"],
        ["1", "2", "1.1", "1.2", "2.1"],
        ["(other)", "[old] billing", "<18"],
        ["0", "1", "2"],
    ],
)
def test_single_labels_that_look_joined_stay_whole(names):
    assert sets_in(names) == [{name} for name in names]


def test_brackets_that_belong_to_labels_and_vectors_of_two():
    assert sets_in(["[old]", "[old]; [new]"]) == [{"[old]"}, {"[old]", "[new]"}]
    assert sets_in(["[0, 1]", "[1, 0]"], known=["spam", "ham"]) == [{"ham"}, {"spam"}]


def test_real_label_names_are_not_taken_for_combinations(data_dir):
    for file, column in (("banking/banking.csv", "intents"), ("reuters/reuters.csv.gz", "topics")):
        names = pd.read_csv(data_dir / file)[column].dropna().str.split(";").explode().tolist()
        assert sets_in(names) == [{name} for name in names]


def test_a_slip_among_proper_lists_draws_a_warning():
    with pytest.warns(MlcllWarning, match="line 4: 'ant bee' could be one label or several"):
        sets_in(["ant;bee", "cat", "ant bee"])


@pytest.mark.parametrize("cell", ["['a', 'b", '{"start": 3, "text": "x"}'])
def test_a_broken_list_is_named(cell):
    with pytest.raises(MlcllError, match=r"line 3: .*list of labels"):
        sets_in(["a", cell])


def test_a_whole_number_is_one_label_with_or_without_its_point_and_codes_are_not():
    assert distinct_labels([], Counter({"4": 2, "4.0": 1, "5.0": 1})) == ("4", "5.0")
    codes = ("038.9", "250", "250.0", "250.00", "38.9")
    assert distinct_labels([], Counter(codes)) == codes
    assert list(map(LabelIndex(codes).find, codes)) == [0, 1, 2, 3, 4]
    assert list(map(LabelIndex(["4", "5.0"]).find, ["4.0", "5", "4.00", "04"])) == [0, 1, None, None]


def test_an_empty_set_is_filled_and_an_empty_cell_is_not():
    table = pd.DataFrame({"x": range(5), "about": ["a", "None", "[]", "", None]})
    assert read_training_data(table, FitOptions(true_labels="about")).table.evidence.audited.tolist() == [1, 1, 1, 0, 0]


MASK = [[1, 0, 0], [0, 1, 1], [0, 0, 0], [1, 1, 1]]
LISTS = [["a"], ["b", "c"], [], ["a", "b", "c"]]


@pytest.mark.parametrize(
    "marks",
    [
        pd.Series(MASK),
        pd.Series([*map(np.array, MASK[:2]), None, MASK[3]]),
        pd.Series(map(str, MASK)),
        pd.DataFrame({"no": MASK}),
        pd.DataFrame(MASK).replace(0, np.nan),
        pd.DataFrame(MASK, dtype="Int64").replace(0, pd.NA),
        pd.Series(LISTS),
        pd.DataFrame({"no": LISTS}),
        pd.Series(map(str, LISTS)),
        pd.Series(["a", "b;c", pd.NA, "a|b|c"], dtype="string"),
        ["a", ["b", "c"], np.nan, ("a", "b", "c")],
    ],
)
def test_every_form_of_c_gives_the_mask(marks):
    mask, labels = read_marks(marks, 4, ["a", "b", "c"])
    assert (mask.tolist(), labels.tolist()) == (MASK, ["a", "b", "c"])
    assert read_marks(marks, 4, None)[0].tolist() == MASK


def test_a_doubtful_c_is_explained():
    with pytest.raises(MlcllError, match=r"mask with 1 where.*`C == -1`"):
        read_marks(-np.array(MASK), 4, None)
    with pytest.raises(MlcllError, match="'a b' in C could be one label or several"):
        read_marks(["a", "b", "a b", "c"], 4, None)
    assert read_marks(["a", "b", "a b", "a;b"], 4, ["a", "b", "a b", "a;b"])[0].tolist() == np.eye(4).tolist()


@pytest.mark.parametrize("marks", [LISTS * 6, [0, 1, 2, np.nan] * 6, pd.Series(["a", "b", "c", pd.NA] * 6)])
def test_a_grid_search_takes_lists_and_gaps(marks):
    model = ComplementaryClassifier(check=False, random_state=0)
    search, features = (
        GridSearchCV(model, {"method": ["fpml"]}, cv=3, error_score="raise"),
        np.eye(4)[np.arange(24) % 4],
    )
    as_mask = search.fit(features, read_marks(marks, 24, None)[0]).best_score_
    assert search.fit(features, marks).best_score_ == as_mask > 0
