"""Points as people read them: by name, with labels for categories."""

from torch import Tensor

from ..domain import Domain
from ..text import plain


def exact(values: Tensor) -> list[str]:
    """The shortest digits that give the same values back in their own dtype."""
    array = (values.float() if values.element_size() < 4 else values).detach().numpy()
    return [plain(value) for value in array]


def compared(domain: Domain, x: Tensor, x_other: Tensor) -> list[tuple[str, str, str]]:
    """For each input or one-hot group: its name, and its value at each of two points."""
    return list(zip(domain.names, exact(x), exact(x_other), strict=True))
