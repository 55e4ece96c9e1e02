"""`predict` on texts and records."""

import numpy as np
import pandas as pd
import pytest
from helpers import EXAMPLES
from hypothesis import given
from hypothesis import strategies as st

from mlcll import MlcllError, Tagger

pytestmark = pytest.mark.filterwarnings("ignore::mlcll.MlcllWarning")
TICKETS, NEW = pd.read_csv(EXAMPLES / "tickets.csv"), pd.read_csv(EXAMPLES / "new_tickets.csv")


@pytest.fixture(scope="module")
def whole():
    return Tagger.fit(TICKETS, not_labels="not_about", id="ticket", check=False)


@pytest.fixture(scope="module")
def of_text():
    return Tagger.fit(TICKETS[["ticket", "message", "not_about"]], not_labels="not_about", id="ticket", check=False)


def assert_alike(ours, expected):
    pd.testing.assert_frame_equal(ours, expected, atol=2e-5, check_dtype=False)


def test_records_give_what_their_table_gives(whole):
    records, expected = NEW.to_dict("records"), whole.predict(NEW)
    assert_alike(whole.predict(records), expected)
    assert_alike(whole.predict({name.upper(): value for name, value in record.items()} for record in records), expected)
    assert_alike(pd.concat(map(whole.predict, records), ignore_index=True), expected)


@given(st.lists(st.sampled_from([*NEW["message"], None, np.nan]) | st.text(max_size=20), min_size=1, max_size=5))
def test_texts_give_what_their_column_gives(of_text, texts):
    assert_alike(of_text.predict(texts), of_text.predict(pd.DataFrame({"message": texts})))


def test_a_text_a_series_an_array_and_nothing(of_text):
    expected = of_text.predict(NEW[["message"]])
    assert_alike(of_text.predict(NEW["message"][0]), expected[:1])
    assert_alike(of_text.predict(NEW["message"][::2]), expected[::2])
    assert_alike(of_text.predict(NEW["message"].to_numpy()), expected)
    assert of_text.predict([]).shape == (0, expected.shape[1])


@pytest.mark.parametrize("name", ["tickets.csv", "my new tickets.XLSX", "data/tickets", "t.csv.gz"])
def test_a_mistyped_file_is_not_tagged_unless_it_is_in_a_list(of_text, name):
    with pytest.raises(MlcllError, match="cannot be read"):
        of_text.predict(name)
    assert len(of_text.predict([name])) == 1


@pytest.mark.parametrize("text", ["refund", "See example.com", "yes and/or no.", "a\0.csv", "late. " * 9999, ""])
def test_what_is_no_name_of_a_table_is_a_text(of_text, text):
    assert_alike(of_text.predict(text), of_text.predict([text]))


def test_a_bad_record_is_named_with_its_field(whole):
    good = NEW.to_dict("records")[0]
    for bad, cause in (
        ({"message": "late"}, "record 2: has no 'channel'"),
        (good | {"months": "much"}, "record 2: 'much' in column 'months' is not a number"),
        ("late", "record 2: is a str, and must be a dict, as the model reads channel"),
    ):
        with pytest.raises(MlcllError, match=cause):
            whole.predict([good, bad])
    with pytest.raises(MlcllError, match="not int"):
        whole.predict(3)


def test_a_dict_of_columns_is_not_taken_for_one_record(of_text):
    with pytest.raises(MlcllError, match="make it a DataFrame"):
        of_text.predict({"message": ["late", "charged twice"]})


def test_results_share_no_header(of_text):
    of_text.predict(["charged twice"]).columns.name = "mine"
    assert of_text.predict(["charged twice"]).columns.name is None


def test_a_rows_labels_come_likeliest_first(whole):
    tags = whole.predict(NEW, threshold=0.1)
    for names, (_, row) in zip(tags["labels"], tags[list(whole.labels)].iterrows(), strict=True):
        assert names == ";".join(row[row > 0.1].sort_values(ascending=False, kind="stable").index)
    assert tags["labels"].str.contains(";").any()
