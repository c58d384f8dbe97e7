"""The slope bound for many goals: sweeps find the multipliers, and proof/slopes.py checks them."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from ..activations import Interval
from ..budget import Budget
from .guess.sweeps import Sweeps, sweep
from .problem import Problem
from .proof.slopes import SlopeForms
from .step_balls import StepBalls, enclosed_steps

MOST_UNKNOWNS = 2500
"""Beyond this, one goal's factorisation takes seconds."""

BATCH_ENTRIES = 2_000_000
PRODUCTS_PER_SECOND = 2e10

RAISES = (1.003, 1.02, 1.1, 1.5, 3.0)
"""Each layer's multipliers are raised over the next one's by these in turn, until the check passes."""


def slope_changes(problem: Problem, wanted: Tensor, budget: Budget) -> Tensor:
    """A bound on the objective of each wanted goal that the budget reaches; infinite for the others."""
    chain, region = problem.chain, problem.region
    changes = torch.full_like(wanted, torch.inf, dtype=torch.float64)
    unknowns = int(chain.first_row[chain.depth - 1]) - chain.n + region.most
    # The slopes are those over the whole domain, which say little about a question's own small box.
    if chain.depth < 2 or unknowns > MOST_UNKNOWNS or region.box_of.any() or budget.spent:
        return changes
    slopes = problem.slopes()
    if not all(slope.magnitude.isfinite().all() for slope in slopes):
        return changes
    size = max(BATCH_ENTRIES // (max(unknowns, 1) * (chain.rows - chain.n)), 16 if unknowns < 600 else 1)
    # A check cannot be interrupted, so none starts that could not end in time.
    products = unknowns**2 * (chain.rows - chain.n + unknowns) * min(size, int(wanted.sum()))
    budget = budget.less(products / PRODUCTS_PER_SECOND)
    for goal, steps in _batches(problem, wanted, min(size, 256)):
        if budget.spent:
            break
        changes[goal] = changes[goal].fmin(_bounds(problem, slopes, goal, steps, budget))
    return changes


def _batches(problem: Problem, wanted: Tensor, size: int) -> Iterator[tuple[list[int], list[StepBalls]]]:
    """Of goals whose steps have the same shape."""
    waiting: dict[tuple[int, ...], tuple[list[int], list[StepBalls]]] = defaultdict(lambda: ([], []))
    enclosing, last = list[StepBalls](), -1
    for goal, question in zip(
        wanted.nonzero()[:, 0].tolist(), problem.goals.question[wanted].tolist(), strict=True
    ):
        if question != last:
            changes = Interval(problem.steps.low[question], problem.steps.high[question])
            enclosing, last = enclosed_steps(problem.domain, problem.questions[question], changes), question
        for step in enclosing:
            goals, steps = waiting[shape := (len(step.centre), *step.balls)]
            goals.append(goal)
            steps.append(step)
            if len(goals) == size:
                yield waiting.pop(shape)
    yield from waiting.values()


def _bounds(
    problem: Problem, slopes: list[Interval], goal: list[int], steps: list[StepBalls], budget: Budget
) -> Tensor:
    goals, network, balls = problem.goals, problem.smaller, steps[0].balls
    objective = goals.logit_rows[goals.objective[goal]].dense()
    columns = problem.region.columns[goals.question[goal], : len(steps[0].centre)]
    step = torch.cat(
        [torch.stack([s.centre for s in steps])[:, :, None], torch.stack([s.axes for s in steps])], 2
    )
    weights = network.layers[0].weight.T[columns].mT
    first, reach = weights @ step, (weights.abs() @ step.abs().sum(2, keepdim=True))[:, :, 0]
    on_neurons, on_balls, estimate = _multipliers(problem, slopes, objective, first, balls)

    forms = SlopeForms(network, slopes, objective, first, reach)
    bounds, chosen = torch.full_like(estimate, torch.inf), torch.arange(len(goal), device=first.device)
    dimensions = torch.tensor(balls, dtype=torch.int64, device=first.device)
    for factor in RAISES:
        own = [weight[chosen] * factor**k for k, weight in enumerate(on_neurons[::-1])][::-1]
        on_step = on_balls[chosen] * factor ** len(own)
        found = forms.bound(own, on_step.repeat_interleave(dimensions, 1), on_step, chosen)
        bounds[chosen] = bounds[chosen].minimum(found)
        chosen = chosen[bounds[chosen] > (estimate + estimate.abs() * (factor**2 - 0.99))[chosen]]
        if not len(chosen) or budget.spent:
            break
    return bounds.clamp(min=0) if any(step.scalable for step in steps) else bounds


def _multipliers(
    problem: Problem, slopes: list[Interval], objective: Tensor, first: Tensor, balls: tuple[int, ...]
) -> tuple[list[Tensor], Tensor, Tensor]:
    """T for each hidden layer, t for each ball, and about the bound that the best multipliers give."""
    fast, batch = problem.fast, len(objective)
    slope = Interval(
        *(torch.cat([first.new_ones(fast.n), *ends])[:, None] for ends in zip(*slopes, strict=True))
    )
    gain, size = (x.abs().flatten(1).amax(1, keepdim=True).clamp(min=1e-140) for x in (objective, first))
    job = Sweeps(
        slope.middle.to(fast.dtype),
        slope.radius.to(fast.dtype),
        objective / gain,
        first.mT.flatten(1) / size,
        np.array([0, *accumulate(balls)], np.int64),
        len(balls),
        sum(balls),
        problem.tuning.sweeps if fast.depth > 2 or balls else 2,
        first.new_zeros(batch, 2, fast.rows),
        first.new_zeros(batch, len(balls)),
        first.new_zeros(batch),
    )
    sweep(problem.workers, batch, fast, job)
    on_neurons, estimate = [], job.value * (gain * size)[:, 0]
    for layer in range(1, fast.depth):
        weight, delta = job.lengths[:, :, fast.span(layer)].unbind(1)
        # The floors keep every multiplier positive and finite.
        pull = slope.radius[fast.span(layer), 0] * weight
        pull = pull + 1e-9 * (pull + weight).mean(1, keepdim=True)
        on_neurons.append(pull / (2 * (delta + 1e-9 * delta.mean(1, keepdim=True))) * (gain / size))
    return on_neurons, (job.pulls + 1e-6 * job.pulls.mean(1, keepdim=True)) * (gain * size) / 2, estimate
