import numpy as np
import pytest

from mlcll import Tagger

pytestmark = pytest.mark.filterwarnings("ignore::mlcll.MlcllWarning")


@pytest.fixture
def tagger(worlds):
    world = worlds(300)
    about = [";".join(world.truth.columns[row]) or "none" for row in world.truth.to_numpy()]
    return Tagger.fit(world.table.assign(about=about), id="id", true_labels="about", check=False)


def test_a_new_topic_is_found_and_an_ordinary_month_has_none(tagger, worlds):
    earlier, new, rng = worlds(300).table, worlds(300, seed=1).table, np.random.default_rng(0)
    assert sum(len(tagger.new_topics(worlds(300, seed).table, earlier=earlier)) for seed in range(1, 11)) <= 1
    new.loc[:24, "text"] += [" " + " ".join(rng.choice(["voucher", "coupon", "discount"], 3)) for _ in range(25)]
    first = tagger.new_topics(new, earlier=earlier).iloc[0]
    assert set(first.words[:3]) == {"voucher", "coupon", "discount"}
    assert np.isin(first.ids, new.id[:25]).mean() > 0.9


def test_rows_that_a_label_fits_are_no_new_topic(tagger, worlds):
    earlier, new = worlds(300), worlds(300, seed=1)
    quiet = earlier.table[~earlier.truth.crash.to_numpy()]
    assert tagger.new_topics(new.table, earlier=quiet).empty
