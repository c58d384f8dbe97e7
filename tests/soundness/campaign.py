"""Random models of every supported layer against oracles that owe nothing to the search.

    python -m tests.soundness.campaign 0 5000

Of five seeds, one draws a piecewise-linear module, two draw modules with curves, products and norms, and two
draw Networks made directly of curves. Some get a region inside their box. Besides the plain call, the search
runs blind, asked to prove less than a known value, and its tree must not lose a known pair. Then its
cutoff is raised above that value.
"""

import random
import sys
from collections import Counter
from contextlib import suppress

import torch

import torchabstract as ta
from tests.capture.models import all_points, exactly, random_model
from tests.search.oracles import after_rounds, by_torch, enumerated, own_domain, precise_value, refined
from tests.search.regions import KINDS, allows, random_region
from tests.soundness.blind import after_raising, blind_search, lost_pairs
from tests.soundness.networks import random_case, random_question
from torchabstract import search
from torchabstract.budget import Budget
from torchabstract.capture import lower
from torchabstract.question import Question, Stop
from torchabstract.solvers import milp


def points_of(domain):
    points = all_points(domain.box).double()
    return points[domain.contains(points)]


def _evaluation_error(network, points):
    low, high = network.output_interval(points, points)
    return float((high - low).max())


def _optimum(network, domain, question):
    """The value by a complete method, less what float64 may have added, and the method."""
    if question.within is None and domain.integer.all():
        points = points_of(domain)
        noise = _evaluation_error(network, points) * float(question.outputs.abs().sum(1).max())
        return enumerated(by_torch(network), points, domain, question) - noise, "enumeration"
    linear = len(domain.parts) == 1 and not (domain.ellipsoid or network.head or network.curves)
    if question.within is None and linear:
        best = milp.optimize(network, domain, question, Stop(Budget(), rtol=1e-7)).witness
        return precise_value(network, question, best), "MILP"
    return -torch.inf, "local search"


def _blind_faults(network, domain, question, rng, rounds, oracles):
    """Yields the violations, and returns a value that some pair reaches."""
    pairs, (value, oracle) = refined(by_torch(network), domain, question), _optimum(network, domain, question)
    value = max(value, precise_value(network, question, pairs[0]))
    oracles[oracle] += 1
    target = float(value - abs(value) * rng.choice([1e-6, 1e-3, 0.1, 0.9]))
    upper, finished = blind_search(network, domain, question, target, rounds)
    if not value <= upper < torch.inf:
        yield f"the blind search proved {upper} below {value} ({oracle})"
    if lost := lost_pairs(finished, pairs[:48]):
        yield f"the blind search lost {lost} pairs"
    if not value <= (upper := after_raising(finished, float(value + upper) / 2, rounds)):
        yield f"with a higher cutoff, the blind search went on to prove {upper} below {value} ({oracle})"
    return value


def module_faults(model, domain, rng, rounds, oracles):
    lowered = lower(model, domain)
    network = lowered.network
    yield from _blind_faults(network, domain, random_question(network, domain, rng), rng, rounds, oracles)

    report = ta.impact(model, domain, progress=after_rounds(rounds))
    for entry in report:
        pair, question = (
            torch.stack(entry.witness).double(),
            Question(entry.columns, torch.eye(network.n_outputs).double()),
        )
        reached = float((lambda y: (y[0] - y[1]).abs().max())(exactly(model, pair)))
        margins = 4 * (float(lowered.drift.max()) + _evaluation_error(network, pair))  # lower is rounded down
        if not entry.lower - report.rounding <= reached <= entry.lower + report.rounding + margins:
            yield f"the witness of {entry} reaches {reached}"
        if not allows(domain.inward(network.dtype), question, pair):
            yield f"the witness of {entry} lies outside the domain"
        if domain.integer.all():
            truth = enumerated(lambda x: exactly(model, x), points_of(domain), domain, question)
            if truth > entry.upper + report.rounding:
                yield f"{entry} is below the model's {truth}"


def network_faults(network, domain, rng, rounds, oracles):
    own_boxes = domain.is_box and rng.random() < 0.3
    questions = [
        random_question(network, domain, rng, own_box=own_boxes and rng.random() < 0.7) for _ in range(3)
    ]
    value = yield from _blind_faults(network, domain, questions[0], rng, rounds, oracles)

    answers = search.solve(
        network, domain, questions, Stop(Budget(), rtol=1e-3), progress=after_rounds(rounds)
    )
    if answers[0].upper < value:
        yield f"the search proved {answers[0].upper} below {value}"
    for question, answer in zip(questions, answers, strict=True):
        reached = precise_value(network, question, answer.witness)
        if not answer.lower <= reached <= answer.upper:
            yield f"a witness for [{answer.lower}, {answer.upper}] reaches {reached}"
        if not allows(own_domain(domain, question).inward(network.dtype), question, answer.witness):
            yield "a witness lies outside the domain"


def check(seed, rounds=10, oracles=None):
    """A description of each violation. `oracles` counts the methods that were used."""
    rng, direct = random.Random(seed + 0.5), seed % 5 >= 3
    model, domain = random_case(seed) if direct else random_model(seed, curves=seed % 5 > 0)
    kind = rng.choice(KINDS) if rng.random() < 0.3 else "box"
    if kind != "box":
        domain = random_region(domain, kind, torch.Generator().manual_seed(seed))
    faults = (network_faults if direct else module_faults)(
        model, domain, rng, rounds, Counter() if oracles is None else oracles
    )
    return [f"seed {seed} ({kind}): {fault}" for fault in faults]


def is_caught(faults):
    try:
        return any(faults())
    except AssertionError as error:  # the search's own check
        assert "beats a bound" in str(error)
        return True


def main():
    oracles, found = Counter(), 0
    with suppress(KeyboardInterrupt):
        for seed in range(*map(int, sys.argv[1:])):
            try:
                violations = check(seed, oracles=oracles)
            except Exception as error:
                violations = [f"seed {seed}: {error!r}"]
            found += len(violations)
            for violation in violations:
                print(violation, flush=True)
    print(f"{oracles.total()} models ({dict(oracles)}), {found} violations")
    return found > 0


if __name__ == "__main__":
    sys.exit(main())
