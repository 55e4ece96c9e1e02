"""Losses as plain torch modules: logits and a mask of shape (..., n, K) to one value a row, (..., n).

A loss whose attribute `takes_answers` is true gets answers in place of the mask.
"""

from mlcll.losses.comrank import ComRank
from mlcll.losses.ctl import CTL
from mlcll.losses.gdf import GDF
from mlcll.losses.luw import LUW
from mlcll.losses.pbce import PBCE
from mlcll.losses.unbiased import BCE, MAE, UnbiasedRisk

__all__ = ["BCE", "CTL", "GDF", "LUW", "MAE", "PBCE", "ComRank", "UnbiasedRisk"]
