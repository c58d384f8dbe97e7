"""Which inputs a network's class depends on."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arguments import count
from .evaluate import batch_size, classify, to_bits, truth_table
from .oracle import Oracle
from .trial import Trial

ENUMERATED = 20
BISECTED = 64


@dataclass(frozen=True, eq=False, repr=False)
class Junta:
    exact: bool  # every input was run; if not, only `witnesses` is proved and the rest is heuristic
    influences: Tensor  # (n,) the share of uniform inputs where a flip changes the class; NaN if not tried
    witnesses: dict[int, Tensor]  # for each input proved relevant, an x whose class its flip changes
    dictator: int | None  # the i with f(x) = x_i on every input that was run
    queries: int

    @property
    def relevant(self) -> list[int]:
        return sorted(self.witnesses)

    def is_junta(self, size: int) -> bool | None:
        """Whether the class depends on at most `size` inputs. None means not refuted, and not proved."""
        return False if len(self.witnesses) > size else self.exact or None

    def __repr__(self) -> str:
        found = f"{len(self.witnesses)} of {len(self.influences)} inputs"
        text = f"The class depends on exactly {found}." if self.exact else f"{found} are proved relevant."
        if self.dictator is not None:
            text += f" It equals input {self.dictator}" + ("." if self.exact else " on every input tried.")
        return text if self.exact else f"{text} The rest is heuristic: other inputs may matter too."


def junta_report(model: Any, *, samples: int = 4096, seed: int | None = 0, device: Any = None) -> Junta:
    """Find the inputs that matter: exactly up to 20 inputs, else from `samples` flips at random points."""
    samples = count("samples", samples, least=2)
    trial = Trial(model, seed=seed, timeout=math.inf, device=device)
    trial.require_one_output()
    return _enumerated(trial.oracle) if trial.oracle.widths[0] <= ENUMERATED else _sampled(trial, samples)


def _enumerated(oracle: Oracle) -> Junta:
    n, table = oracle.widths[0], truth_table(oracle)
    numbers = torch.arange(len(table), device=table.device)
    changes = torch.stack([table != table[numbers ^ 1 << i] for i in range(n)])
    points = to_bits(changes.byte().argmax(1), n).to("cpu", oracle.weights.dtype)
    witnesses = {i: points[i] for i in range(n) if changes[i].any()}
    dictator = next(iter(witnesses)) if len(witnesses) == 1 and not table[0] else None
    return Junta(True, changes.sum(1).double().cpu() / len(table), witnesses, dictator, oracle.queries)


def _sampled(trial: Trial, samples: int) -> Junta:
    oracle, rng = trial.oracle, trial.rng
    n = oracle.widths[0]
    uniform = np.arange(samples) < samples // 2
    density = np.where(uniform, 0.5, 0.5 * n ** -rng.random(samples))
    bits = np.resize(rng.permutation(n), samples)
    witnesses: dict[int, Tensor] = {}
    changed = np.zeros(samples, bool)
    agrees = torch.ones(n, dtype=torch.bool, device=oracle.device)
    examples: dict[bool, Tensor] = {}
    for part in np.array_split(np.arange(samples), math.ceil(samples / batch_size(oracle))):
        x = oracle.tensor(rng.random((len(part), n)) < density[part, None])
        y = x.clone()
        y[np.arange(len(part)), bits[part]] = 1 - y[np.arange(len(part)), bits[part]]
        before, after = classify(oracle, x), classify(oracle, y)
        agrees &= ((x == before) & (y == after)).all(0)
        changed[part] = (before != after)[:, 0].cpu().numpy()
        witnesses |= {int(bits[part[row]]): x[row].bool() for row in changed[part].nonzero()[0]}
        for side in (False, True):
            rows = x[before[:, 0] == side][:BISECTED]
            examples[side] = max(examples.get(side, rows), rows, key=len)
    witnesses |= _bisect(oracle, examples[False], examples[True])
    tried, hits = (np.bincount(bits[mask], minlength=n) for mask in (uniform, uniform & changed))
    dictator = next(iter(witnesses)) if len(witnesses) == 1 and agrees[next(iter(witnesses))] else None
    witnesses = {i: x.to("cpu", oracle.weights.dtype) for i, x in witnesses.items()}
    influences = torch.from_numpy(hits).double() / torch.from_numpy(tried)
    return Junta(False, influences, witnesses, dictator, oracle.queries)


def _bisect(oracle: Oracle, low: Tensor, high: Tensor) -> dict[int, Tensor]:
    """Walk inputs of class 0 and 1 towards each other until one bit parts them. That bit is relevant."""
    if not len(low) or not len(high):
        return {}
    pairs = torch.arange(max(len(low), len(high)), device=low.device)
    low, high = low[pairs % len(low)], high[pairs % len(high)]
    for _ in range(oracle.widths[0].bit_length()):
        rank = (low != high).cumsum(1)
        middle = torch.where(rank <= rank[:, -1:] // 2, high, low)
        positive = classify(oracle, middle)
        low, high = torch.where(positive, low, middle), torch.where(positive, middle, high)
    return dict(zip((low != high).byte().argmax(1).tolist(), low, strict=True))
