"""Answers for given rows: how far each input can move each row's output, and whether its decision."""

from .api import audit
from .result import Audit
from .summary import Gate

__all__ = ["Audit", "Gate", "audit"]
