"""Running a formula in a kernel, on either backend."""

import sys
from contextlib import contextmanager, nullcontext

import pytest
import torch
from torch import Tensor

from torchabstract import lanes
from torchabstract.lanes import machine

CPU = lanes.Workers(torch.device("cpu"))
both_backends = pytest.mark.parametrize(
    "backend", [nullcontext, lanes.interpreted], ids=["compiled", "torch"]
)


@contextmanager
def recompiled(*kernels):
    """Here these kernels are compiled from the code as it is now, and leave no file."""
    names, stored, store = (
        tuple(kernel.function.__name__ + "-" for kernel in kernels),
        machine.stored,
        machine.store,
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(machine, "stored", lambda name: None if name.startswith(names) else stored(name))
        patch.setattr(machine, "store", lambda name, content: name.startswith(names) or store(name, content))
        for kernel in kernels:
            patch.setattr(kernel, "loaded", {})
        yield


def uncached(function):
    """A kernel of the tests. The cache would not notice that its code has changed."""
    made, loaded = lanes.kernel(function), {}

    def call(*arguments):
        with recompiled(made):
            made.loaded = loaded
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


@contextmanager
def other_processor(name, features):
    """Here all kernels are compiled for an older x86 processor."""
    if "+avx2" not in machine._processor()[1]:
        pytest.skip("this processor cannot stand in for another")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(machine, "_processor", lambda: (name, features))
        patch.setattr(machine, "folder", machine.folder.__wrapped__)
        for module in [module for name, module in sys.modules.items() if name.startswith("torchabstract.")]:
            for kernel in (value for value in vars(module).values() if isinstance(value, lanes.kernel)):
                patch.setattr(kernel, "loaded", {})
        yield


def haswell():
    return other_processor("haswell", "+avx2,+fma")


def oldest():
    """No fused multiply-add, and no instructions for gathering or rounding."""
    return other_processor("x86-64", "+sse2")


every_processor = pytest.mark.parametrize(
    "processor", [nullcontext, haswell, oldest], ids=["own", "haswell", "oldest"]
)
