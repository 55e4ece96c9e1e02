"""Losses as plain torch modules, which map logits and a mask of shape (..., n, K) to one value per row, (..., n).

A loss whose attribute `takes_answers` is true gets answers in place of the mask, and one with `takes_named` a mask of
named labels.
"""

from mlcll.core.installs import needed_by

with needed_by("a loss"):
    import torch  # noqa: F401 (imported here so that a missing torch gets a clear message)

from mlcll.losses.comes import COMES
from mlcll.losses.comrank import ComRank
from mlcll.losses.ctl import CTL
from mlcll.losses.gdf import GDF
from mlcll.losses.luw import LUW
from mlcll.losses.pbce import PBCE
from mlcll.losses.role import ROLE
from mlcll.losses.single_label import FWD, MCL, SCLNL
from mlcll.losses.single_positive import AN, ANLS, EM, EPR, LLR, WAN
from mlcll.losses.unbiased import BCE, MAE, UnbiasedRisk

__all__ = [
    "AN",
    "ANLS",
    "BCE",
    "COMES",
    "CTL",
    "EM",
    "EPR",
    "FWD",
    "GDF",
    "LLR",
    "LUW",
    "MAE",
    "MCL",
    "PBCE",
    "ROLE",
    "SCLNL",
    "WAN",
    "ComRank",
    "UnbiasedRisk",
]
