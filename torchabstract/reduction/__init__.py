"""Smaller models with a certified error, and checking such a certificate again."""

from .api import BudgetError, reduce
from .certificate import Certificate
from .checking import Check, check
from .result import Reduction

__all__ = ["BudgetError", "Certificate", "Check", "Reduction", "check", "reduce"]
