"""What the methods beside the search can express. They refuse the rest, and never leave it out."""

from ..errors import ModelError
from ..network import Network


def require_piecewise_linear(method: str, network: Network) -> None:
    if curves := network.curves:
        origin = " (products and norms become these too)" if {"square", "rsqrt"} & set(curves) else ""
        raise ModelError(
            f"{method} takes only piecewise linear networks, and this one has {', '.join(curves)}{origin}; "
            "use method='search'"
        )
