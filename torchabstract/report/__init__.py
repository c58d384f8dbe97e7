"""Results, and the forms in which people and programs read them."""

from .entry import Entry
from .report import Report, Significance

__all__ = ["Entry", "Report", "Significance"]
