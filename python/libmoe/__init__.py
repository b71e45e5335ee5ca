"""Mixture-of-Experts inference beyond VRAM: whole models, the expert engine alone, and the planner."""

from . import _native
from .answer import Answer, Call, Reply, Text
from .benchmark import Speeds, bench
from .errors import BadInput, Cancelled, Error, Forked, NoFit, OutOfTurn
from .experts import Experts, LayerShape, Quantised, Statistics
from .model import Model, Sampling
from .placement import LayerPlace, Memory, Plan, Shape, Wishes, plan
from .values import ALL_VRAM

__version__ = _native.version()
__all__ = [
    "ALL_VRAM",
    "Answer",
    "BadInput",
    "Call",
    "Cancelled",
    "Error",
    "Experts",
    "Forked",
    "LayerPlace",
    "LayerShape",
    "Memory",
    "Model",
    "NoFit",
    "OutOfTurn",
    "Plan",
    "Quantised",
    "Reply",
    "Sampling",
    "Shape",
    "Speeds",
    "Statistics",
    "Text",
    "Wishes",
    "bench",
    "plan",
]
