"""Smaller models with a certified error, and checking such a certificate again."""

from .api import BudgetError, reduce
from .certificate import Certificate
from .checking import Check, check
from .observed import Observed
from .result import Reduction

__all__ = ["BudgetError", "Certificate", "Check", "Observed", "Reduction", "check", "reduce"]
