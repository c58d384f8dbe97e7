"""Jobs whose questions or answers would not fit in memory, refused before any is taken."""

from ..errors import ArgumentError

OUTPUTS = 4_000
"""For output=None, which gives each output a row of weights over all outputs."""

WITNESS_VALUES = 100_000_000
"""Questions times inputs: each answer holds two full input vectors."""


def require_few_outputs(count: int) -> None:
    if count > OUTPUTS:
        raise ArgumentError(
            f"the model has {count:,} outputs, and the limit for the worst of all outputs is {OUTPUTS:,}; "
            "choose an index or a weight vector with output= (--output)"
        )


def require_room_for(entries: int, inputs: int, *, questions_each: int = 1) -> None:
    most = WITNESS_VALUES // (inputs * questions_each)
    if entries > most:
        raise ArgumentError(
            f"the limit for a model of {inputs:,} inputs is {most:,} entries in one call, as each has a "
            f"witness, and {entries:,} were asked for; choose some, or groups, with inputs= (--inputs)"
        )
