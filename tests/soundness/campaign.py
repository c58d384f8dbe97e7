"""Random models of every supported layer against enumeration, the MILP or sampling.

Each is checked on its box, and on a region of one of the kinds inside it.

    python -m tests.soundness.campaign 5000

Good witnesses would hide a wrong bound, since nothing is left to find. So besides the plain call, the
search runs blind: without witnesses or enumeration, and asked to prove just less than a known value.
"""

import math
import random
import sys
from collections import Counter
from contextlib import suppress
from unittest.mock import patch

import torch

import torchabstract as ta
from tests.capture.models import all_points, exactly, random_model
from tests.search.oracles import after_rounds, enumerated, sampled
from tests.search.regions import KINDS, allows, random_region
from torchabstract import search
from torchabstract.budget import Budget
from torchabstract.capture import lower
from torchabstract.question import Question, Stop
from torchabstract.search import exhaustive
from torchabstract.search.driver import Search
from torchabstract.search.witnesses import Witnesses
from torchabstract.solvers import milp


def random_question(network, domain, rng):
    features = [columns for _, columns in domain.select(None)]
    columns = tuple(sorted(sum(rng.sample(features, min(rng.choice([1, 1, 1, 2]), len(features))), ())))
    rows = torch.eye(network.n_outputs, dtype=torch.float64)
    if rng.random() < 0.5:
        rows = torch.tensor([[rng.uniform(-1, 1) for _ in rows]], dtype=torch.float64)
    fill = None
    if rng.random() < 0.3:
        fill = domain.lower.lerp(domain.upper, rng.random())[list(columns)].to(network.dtype).double()
    return Question(columns, rows, fill, signed=rng.random() < 0.25)


def points_of(domain):
    points = all_points(domain.box).double()
    return points[domain.contains(points)]


def region_value(network, domain, question):
    """Random pairs miss the edges of a region. So a witness of the search is checked and evaluated afresh."""
    if len(domain.parts) == 1 and not (domain.ellipsoid or network.head or network.curves):
        return milp.optimize(network, domain, question, Stop(Budget(), rtol=1e-7)).lower, "MILP"
    (answer,) = search.solve(
        network, domain, [question], Stop(Budget(), rtol=1e-4), progress=after_rounds(30)
    )
    assert allows(domain.inward(network.dtype), question, answer.witness)
    change = question.outputs @ (network(answer.witness[:1]) - network(answer.witness[1:]))[0]
    return float((change if question.signed else change.abs()).max()), "a witness"


def known_value(network, domain, question):
    """A value that some pair reaches, found without the search, and how."""
    if domain.integer.all():
        return enumerated(network, points_of(domain), domain, question), "enumeration"
    if not domain.is_box:
        return region_value(network, domain, question)
    value = sampled(network, domain, question)
    if network.head:
        return value, "sampling"
    return max(value, milp.optimize(network, domain, question, Stop(Budget(), rtol=1e-7)).lower), "MILP"


def blind_bound(network, domain, question, target, rounds):
    with (
        patch.object(Witnesses, "offer", lambda *_: None),
        patch.object(exhaustive, "worthwhile", lambda *_: False),
        patch.object(Search, "hunt", lambda search, _: setattr(search, "_next_hunt", math.inf)),
    ):
        stop = Stop(Budget(), rtol=0.0, prove=target)
        return search.solve(network, domain, [question], stop, progress=after_rounds(rounds))[0].upper


def check(seed, rounds=12, kind=None):
    """The oracle used, and a description of each violation."""
    model, domain = random_model(seed)
    if kind:
        domain = random_region(domain, kind, torch.Generator().manual_seed(seed))
    lowered = lower(model, domain)
    network, rng, violations = lowered.network, random.Random(seed), []
    question = random_question(network, domain, rng)
    value, oracle = known_value(network, domain, question)
    points = domain.sample(64, torch.Generator().manual_seed(seed))
    # What the oracle's own float64 evaluation can be off by.
    low, high = network.output_interval(points, points)
    noise = float((high - low).max() * question.outputs.abs().sum(1).max())
    upper = blind_bound(network, domain, question, value - abs(value) * rng.choice([1e-6, 1e-3, 0.1]), rounds)
    if upper < value - noise:
        violations.append(f"seed {seed}: the blind search proved {upper} below {value} ({oracle})")

    report = ta.impact(model, domain, progress=after_rounds(rounds))
    rows = torch.eye(network.n_outputs, dtype=torch.float64)
    for entry in report:
        pair = torch.stack(entry.witness).double()
        reached = float((lambda y: (y[0] - y[1]).abs().max())(exactly(model, pair)))
        low, high = network.output_interval(pair, pair)
        margins = 4 * float(lowered.drift.max() + (high - low).max())  # by which lower is rounded down
        if not entry.lower - report.rounding <= reached <= entry.lower + report.rounding + margins:
            violations.append(f"seed {seed}: the witness of {entry} reaches {reached}")
        if not allows(domain.inward(network.dtype), Question(entry.columns, rows), pair):
            violations.append(f"seed {seed}: the witness of {entry} lies outside the domain")
        if domain.integer.all():
            truth = enumerated(
                lambda x: exactly(model, x),
                points_of(domain),
                domain,
                Question(entry.columns, rows),
            )
            if truth > entry.upper + report.rounding:
                violations.append(f"seed {seed}: {entry} is below the model's {truth}")
    return oracle, violations


def main():
    oracles, found = Counter(), 0
    with suppress(KeyboardInterrupt):
        for seed in range(*map(int, sys.argv[1:])):
            for kind in None, KINDS[seed % len(KINDS)]:
                oracle, violations = check(seed, kind=kind)
                oracles[oracle] += 1
                found += len(violations)
                for violation in violations:
                    print(f"{kind or 'box'}, {violation}", flush=True)
    print(f"{oracles.total()} models ({dict(oracles)}), {found} violations")
    return found > 0


if __name__ == "__main__":
    sys.exit(main())
