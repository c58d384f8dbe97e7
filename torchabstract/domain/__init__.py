"""The set of inputs that a proof covers, and the files that describe one."""

from .constraints import Constraint
from .domain import Domain, checked_domain, saved_domain
from .ellipsoid import Ellipsoid
from .one_hot import OneHot

__all__ = ["Constraint", "Domain", "Ellipsoid", "OneHot", "checked_domain", "saved_domain"]
