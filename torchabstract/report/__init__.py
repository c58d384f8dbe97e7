"""Results, and the forms in which people and programs read them."""

from .entry import Entry
from .names import Names
from .report import Report, Significance

__all__ = ["Entry", "Names", "Report", "Significance"]
