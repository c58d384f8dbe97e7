"""The public testers for constant and near-constant functions."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypedDict, Unpack

import torch

from ..arguments import count
from ..errors import ArgumentError
from .arguments import pattern_bits
from .dense import CHEAP, dense
from .evaluate import enumerable
from .exact import exact
from .paper import one_sided, two_sided, vanilla
from .probe import probe
from .result import Finding, Result
from .trial import Target, Trial

METHODS: dict[str, Callable[..., Finding]] = {
    "probe": probe,
    "dense": dense,
    "two_sided": two_sided,
    "one_sided": one_sided,
    "vanilla": vanilla,
    "exact": exact,
}
DISTRIBUTION_FREE = (
    "no tester with few queries exists for an unknown distribution: Czumaj and Sohler prove that it takes "
    "Ω(n^(1-1/k)) queries for every constant k. Pass method='vanilla' to run your rows through all weights"
)
BIASED = "Biases count as weights from an always-on input. The paper's theorems do not cover that."


class Options(TypedDict, total=False):
    risk: float  # λ, the chance of error that a guarantee allows; 0.05
    budget: int | None  # the most weights to read
    timeout: float  # seconds; 60
    device: Any  # the model's
    inputs: int | None  # to sample: probe, dense, two_sided and one_sided
    units: int | None  # to sample in each hidden layer: probe, dense and two_sided
    repeats: int | None  # sub-networks to search: probe and dense
    samples: int | None  # inputs to run: vanilla
    data: Any  # rows to run in place of uniform inputs: vanilla


def check_zero(
    model: Any,
    *,
    eps: float = 0.1,
    delta: float = 0.1,
    method: str | None = None,
    seed: int | None = 0,
    **options: Unpack[Options],
) -> Result:
    """Test whether the output is at most 0 on every input of zeros and ones.

    `model` is a chain of Linear and ReLU layers with one output or two logits: an nn.Module, a file, Weights
    or a list of matrices. It is *far* if no rewrite of an `eps` share of each layer makes it right on all but
    a `delta` share of inputs. The default method is "exact" for a tiny network, "dense" where reading all
    weights is cheap and within the budget, and "probe" for any other.
    Read an ACCEPT together with its `.guarantee`. Running out of time or budget gives UNDECIDED.
    """
    return _check(model, "zero", method, {"eps": eps, "delta": delta, "seed": seed, **options})


def check_or(
    model: Any,
    *,
    eps: float = 0.1,
    delta: float = 0.1,
    method: str | None = None,
    seed: int | None = 0,
    **options: Unpack[Options],
) -> Result:
    """Test whether the output is above 0 on every nonzero input; with biases, on 0 too. See check_zero."""
    return _check(model, "or", method, {"eps": eps, "delta": delta, "seed": seed, **options})


def check_near_constant(
    model: Any,
    pattern: Sequence[int],
    *,
    eps: float = 0.1,
    delta: float = 0.1,
    method: str | None = None,
    seed: int | None = 0,
    **options: Unpack[Options],
) -> Result:
    """Test whether output j has class pattern[j] on every nonzero input. See check_zero."""
    return _check(model, pattern_bits(pattern), method, {"eps": eps, "delta": delta, "seed": seed, **options})


def decide_exact(
    model: Any, target: str | Sequence[int] = "zero", *, timeout: float = 60.0, device: Any = None
) -> Result:
    """Prove or refute that the model computes "zero", "or" or a pattern of bits. This is NP-hard."""
    return _check(model, target, "exact", {"timeout": timeout, "device": device})


def begin(model: Any, target: str | Sequence[int], **settings: Any) -> tuple[Trial, Target, str]:
    """A trial of the model against "zero", "or" or a pattern; that target; and the claim in words."""
    if not isinstance(target, str):
        bits = pattern_bits(target)
        trial = Trial(model, paired=len(bits) == 1, **settings)
        if len(bits) != trial.oracle.n_outputs:
            raise ArgumentError(f"the pattern has {len(bits)} bits for {trial.oracle.widths[-1]} outputs")
        claim = f"gives the classes {''.join(map(str, bits))} on every nonzero input"
        return trial, Target(torch.tensor(bits, dtype=torch.bool, device=trial.oracle.device)), claim
    if target not in ("zero", "or"):
        raise ArgumentError(f"target is {target!r}; give 'zero', 'or' or a list of bits")
    trial = Trial(model, **settings)
    trial.require_one_output()
    biased = trial.oracle.biased
    name = "0" if target == "zero" else "1 (OR, with the biases as an always-on input)" if biased else "OR"
    return (
        trial,
        Target(torch.tensor([target == "or"], device=trial.oracle.device), biased),
        f"computes {name}",
    )


def _default_method(trial: Trial, options: dict[str, Any]) -> str:
    total = trial.oracle.total
    if total > CHEAP or not trial.affords(total):
        return "probe"
    return "exact" if enumerable(trial.oracle) and not options else "dense"


def _check(model: Any, wanted: str | Sequence[int], method: str | None, options: dict[str, Any]) -> Result:
    if method is not None and (not isinstance(method, str) or method.replace("-", "_") not in METHODS):
        raise ArgumentError(f"method is {method!r}; give one of {', '.join(METHODS)}")
    settings = {name: options.pop(name) for name in inspect.signature(Trial).parameters if name in options}
    options = {name: value for name, value in options.items() if value is not None}
    if "data" in options and method != "vanilla":
        raise ArgumentError(DISTRIBUTION_FREE)
    trial, target, claim = begin(model, wanted, **settings)
    method = method.replace("-", "_") if method else _default_method(trial, options)
    tester = METHODS[method]
    for name, value in options.items():
        if name not in list(inspect.signature(tester).parameters)[2:]:
            raise ArgumentError(f"method {method!r} has no option {name!r}")
        options[name] = value if name == "data" else count(name, value)
    notes = [BIASED] if trial.oracle.biased else []
    return trial.run(claim, method, lambda: tester(trial, target, **options), *notes)
