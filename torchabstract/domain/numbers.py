"""Numbers in whatever container a user holds them."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import DomainError
from ..messages import quote


def as_numbers(values: Any, what: str) -> Tensor:
    """Numbers in any container as a new float64 tensor on the CPU."""
    if isinstance(values, torch.return_types.min | torch.return_types.max):
        values = values.values  # its indices would pass for more numbers
    if isinstance(values, Tensor) and not values.is_complex():
        return values.detach().cpu().to(torch.float64, copy=True)
    try:
        if values is None or np.asarray(values).dtype.kind not in "biufO":
            raise TypeError
        return torch.from_numpy(np.array(values, dtype=np.float64))
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise DomainError(f"{what} is {quote(values)}; give real numbers") from error
