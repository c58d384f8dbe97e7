"""Property testers: tell a network that computes a Boolean function from one far from it, in few reads.

After Czumaj and Sohler, "Property Testing of Computational Networks" (arXiv 2512.07577).
"""

from . import families
from .check import check_near_constant, check_or, check_zero, decide_exact
from .closeness import Collapse, Distance, collapse_report, distance_to_constant
from .junta import Junta, junta_report
from .oracle import Oracle
from .properties import check_generated, check_trivial, find_violation
from .result import Guarantee, Result, Verdict
from .rewrite import Repair, repair
from .shares import Share
from .sources import open_weights
from .weights import Lazy, Weights

__all__ = [
    "Collapse",
    "Distance",
    "Guarantee",
    "Junta",
    "Lazy",
    "Oracle",
    "Repair",
    "Result",
    "Share",
    "Verdict",
    "Weights",
    "check_generated",
    "check_near_constant",
    "check_or",
    "check_trivial",
    "check_zero",
    "collapse_report",
    "decide_exact",
    "distance_to_constant",
    "families",
    "find_violation",
    "junta_report",
    "open_weights",
    "repair",
]
