"""The set of inputs that a proof covers, and the files that describe one."""

from .domain import Domain, checked_domain
from .one_hot import OneHot

__all__ = ["Domain", "OneHot", "checked_domain"]
