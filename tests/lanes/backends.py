"""Running a formula in a kernel, on either backend."""

from contextlib import nullcontext

import pytest
import torch
from torch import Tensor

from torchabstract import lanes
from torchabstract.lanes import machine

CPU = lanes.Workers(torch.device("cpu"))
both_backends = pytest.mark.parametrize(
    "backend", [nullcontext, lanes.interpreted], ids=["compiled", "torch"]
)


def uncached(function):
    """A kernel that is compiled from the code as it is now, and leaves no file."""
    made = lanes.kernel(function)

    def call(*arguments):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(machine, "stored", lambda name: None)
            patch.setattr(machine, "store", lambda name, content: None)
            made(*arguments)

    return call


def elementwise(formula, results):
    """f(whole number, *columns) -> (results, batch), by way of a kernel."""

    def body(member, number, found, *columns):
        for k, value in enumerate(formula(number, *(column[member] for column in columns))):
            lanes.record(Tensor, found, member)[k] = value

    run = uncached(body)

    def call(number, *columns):
        found = columns[0].new_empty(len(columns[0]), results)
        run(CPU, len(found), number, found, *columns)
        return found.T

    return call
