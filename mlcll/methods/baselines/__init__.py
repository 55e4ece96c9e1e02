"""The paper's baselines, which treat a row's candidates, the labels that are not marked, as its labels."""
