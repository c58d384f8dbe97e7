"""Whatever a user passes as the model, as a module that takes the domain's rows."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from ..domain import Domain, checked_domain
from ..errors import DomainError
from ..messages import listing, quote
from ..optional import require
from .table_model import TableModel


def by_label(model: Any, domain: Domain | None) -> nn.Module:
    """A model that knows its columns and labels, matched to the domain's. Any other stays as it is."""
    domain = None if domain is None else checked_domain(domain)
    if isinstance(model, TableModel):
        return model if domain is None else model.matched(domain)
    if not isinstance(model, nn.Module | type) and hasattr(model, "get_params") and hasattr(model, "fit"):
        for package in "sklearn", "skl2onnx", "pandas":
            require(package, extra="sklearn")
        from .sklearn_model import from_sklearn

        return from_sklearn(model, domain)
    return model


def stated_labels(module: nn.Module) -> dict[str, tuple[Any, ...]]:
    """A module's `categories`: for each such input, its labels in the order of their codes."""
    stated = getattr(module, "categories", None)
    items = stated.items() if isinstance(stated, Mapping) else ()
    return {name: tuple(labels) for name, labels in items if isinstance(labels, list | tuple)}


def as_module(model: Any, domain: Domain | None) -> nn.Module:
    """An nn.Module, a loaded file or a fitted scikit-learn estimator. The result may be passed again.

    Any other module takes the domain's codes. Someone must have declared their order: the domain's maker, or
    the module itself in `categories`, as a reduced model does.
    """
    module = by_label(model, domain)
    if domain is None or not isinstance(module, nn.Module):
        return module
    own = stated_labels(module)
    for name, labels in domain.categories.items():
        if name in own and own[name] != labels:
            raise DomainError(
                f"the model codes {quote(name)} as {listing(own[name])}, and the domain as "
                f"{listing(labels)}; make the domain with categories=model.categories"
            )
    if not domain.uncoded <= own.keys():
        domain.require_codes()
    return module
