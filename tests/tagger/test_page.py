"""The bound on how many mistakes the evaluation page explains."""

import re

from helpers import EXAMPLES, FIXTURES

from mlcll import Tagger
from mlcll.tagger import page


def test_a_bounded_page_keeps_the_worst_mistakes_and_says_that_it_is_cut(tmp_path, monkeypatch):
    def sections(name):
        tagger = Tagger.load(FIXTURES / "891fd81/models/gdf.mlcll")
        tagger.evaluate(EXAMPLES / "new_tickets.csv", true_labels="about", top_k=3, report=tmp_path / name)
        html = (tmp_path / name).read_text(encoding="utf-8")
        worst, _, by_label = html.partition("Surest wrong tags")[2].partition("Each label's worst mistakes")
        return worst, by_label

    monkeypatch.setattr(page, "_MISTAKES_OF_A_KIND", 1)
    worst, by_label = sections("whole.html")
    n_labels = by_label.count("<h3")
    bound = 2 * n_labels
    assert len(re.findall("<li>", by_label)) > bound
    assert "explains only" not in by_label

    monkeypatch.setattr(page, "_MOST_MISTAKES", bound)
    cut_worst, cut_by_label = sections("cut.html")
    assert cut_worst == worst
    assert (len(re.findall("<li>", cut_by_label)), cut_by_label.count("<h3")) == (bound, n_labels)
    assert f"explains only {bound} mistakes" in cut_by_label
