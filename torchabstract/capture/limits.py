"""How large a model may be. Each limit is checked before the memory is taken."""

from ..errors import ModelError

FILE_BYTES = 256 * 2**20
WEIGHTS = 30_000_000  # stored, and again once convolutions and skip connections are dense layers
VALUES = 2_000_000  # computed from one input row
OPERATIONS = 20_000


def require_at_most(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ModelError(f"the model has more than {limit:,} {what}, which is the limit; use a smaller model")
