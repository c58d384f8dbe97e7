"""The value of a question, worked out without the search."""

import torch


def _largest(f, x, other, question):
    change = (f(x) - f(other)) @ question.outputs.T
    return float((change if question.signed else change.abs()).max())


def _filled(x, question):
    other = x.clone()
    other[:, list(question.columns)] = question.fill
    return other


def enumerated(f, points, domain, question):
    """The exact value on a domain whose points are all listed."""
    if question.fill is not None:
        return _largest(f, points, _filled(points, question), question)
    columns = list(question.columns)
    choices = points[:, columns].unique(dim=0)
    x = points.repeat_interleave(len(choices), 0)
    other = x.clone()
    other[:, columns] = choices.repeat(len(points), 1)
    allowed = ((x - other).abs() <= domain.step).all(1) & domain.contains(other)
    if question.signed and len(columns) == 1:
        allowed &= (x >= other).all(1)
    return _largest(f, x[allowed], other[allowed], question)


def sampled(f, domain, question, count=4000):
    """The best of many random pairs, a third of whose values lie at the ends of their ranges."""
    noise = torch.rand(2, count, len(domain), generator=torch.Generator().manual_seed(1), dtype=torch.float64)
    x, moved = domain.lower.lerp(domain.upper, (1.5 * noise - 0.25).clamp(0, 1))
    x, moved = (torch.where(domain.integer, point.round(), point) for point in (x, moved))
    if question.fill is not None:
        return _largest(f, x, _filled(x, question), question)
    columns, other = list(question.columns), x.clone()
    other[:, columns] = moved.clamp(x - domain.step, x + domain.step)[:, columns]
    if len(columns) == 1:
        x, other = x.maximum(other), x.minimum(other)
    return _largest(f, x, other, question)


def after_rounds(count):
    """A progress callback that stops the search after so many rounds, however slow the machine is."""
    rounds = iter(range(count))
    return lambda *_: next(rounds)
