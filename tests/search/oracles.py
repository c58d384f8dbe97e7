"""The value of a question, worked out without the search."""

import mpmath
import torch

from tests.activations.references import EXACT, NAMES, reference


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


def activated(layer, z):
    """By torch's own functions, so nothing of `activations` is used."""
    return torch.cat([reference(kind, z[..., span], layer.slope[span]) for span, kind in layer.runs], -1)


def all_rows(network, x):
    """The inputs, and each layer's pre-activations."""
    found = [x]
    for layer in network.layers:
        found.append(layer.pre(x))
        x = activated(layer, found[-1])
    return found


def by_torch(network):
    return lambda x: (network.head or (lambda logits: logits))(all_rows(network, x)[-1])


def values_of(f, question, pairs):
    """For pairs (count, 2, n)."""
    change = (f(pairs[:, 0]) - f(pairs[:, 1])) @ question.outputs.T
    return (change if question.signed else change.abs()).amax(1)


def _affine(weight, bias, x):
    return [mpmath.fdot(row, x) + b for row, b in zip(weight.tolist(), bias.tolist(), strict=True)]


def precise_rows(network, x):
    """`all_rows` for one point and then the outputs, in mpmath's working precision."""
    found = [h := [mpmath.mpf(value) for value in x.tolist()]]
    for layer in network.layers:
        found.append(_affine(layer.weight, layer.bias, h))
        neurons = zip(layer.kinds.tolist(), found[-1], layer.slope.tolist(), strict=True)
        h = [EXACT[NAMES[kind]](z, parameter) for kind, z, parameter in neurons]
    if head := network.head:
        h = [mpmath.exp(z) if head.kind == "softmax" else EXACT[head.kind](z, 0) for z in h]
        total = sum(h) if head.kind == "softmax" else 1
        h = _affine(head.weight, head.bias, [share / total for share in h])
    return [*found, h]


@mpmath.workdps(60)
def precise_value(network, question, pair):
    first, second = (precise_rows(network, x)[-1] for x in pair)
    change = [a - b for a, b in zip(first, second, strict=True)]
    values = [mpmath.fdot(row, change) for row in question.outputs.tolist()]
    return max(values if question.signed else map(abs, values))


def own_domain(domain, question):
    if question.within is None:
        return domain
    return domain.replace(lower=question.within[0], upper=question.within[1])


def _allowed(domain, question, pairs):
    """Those of the pairs that a question ranges over, after they are moved into its box."""
    pairs = pairs.clamp(domain.lower, domain.upper)
    for group in domain.one_hot.values():
        own = pairs[..., list(group.columns)]
        chosen = torch.eye(len(group.columns)).double()[own.argmax(-1)]
        pairs[..., list(group.columns)] = chosen * (own.amax(-1, keepdim=True) > group.at_most_one - 0.5)
    x, moved = torch.where(domain.integer, pairs.round(), pairs).unbind(1)
    if question.fill is not None:
        return torch.stack([x, _filled(x, question)], 1)[domain.contains(x)]
    columns, other = list(question.columns), x.clone()
    reach = torch.where(domain.integer, domain.step.floor(), domain.step * (1 - 1e-9))
    other[:, columns] = moved.clamp(x - reach, x + reach)[:, columns]
    pairs = torch.stack([x.maximum(other), x.minimum(other)] if question.ordered else [x, other], 1)
    return pairs[domain.contains(pairs).all(1) & ((x - other).abs() <= domain.step).all(1)]


def refined(f, domain, question, count=1500):
    """Many pairs of the question, the best first: random ones, and ever smaller moves around the best."""
    domain, generator = own_domain(domain, question), torch.Generator().manual_seed(1)
    width, starts = domain.upper - domain.lower, domain.sample(64, generator)
    spread = torch.rand(count, 2, len(domain), generator=generator, dtype=torch.float64) * 1.5 - 0.25
    tried = torch.cat([domain.lower + spread * width, starts[:, None].expand(-1, 2, -1)])
    best = first = _allowed(domain, question, tried)
    for scale in 0.5 ** torch.arange(1.0, 13):
        best = best[values_of(f, question, best).argsort(descending=True)[:8]]
        moves = torch.randn(32 * len(best), *best.shape[1:], generator=generator, dtype=torch.float64)
        moves *= torch.rand(moves.shape, generator=generator) < 0.6
        best = torch.cat([best, _allowed(domain, question, best.repeat(32, 1, 1) + moves * width * scale)])
    return torch.cat([best[values_of(f, question, best).argsort(descending=True)[:4]], first])


def after_rounds(count):
    """A progress callback that stops the search after so many rounds, however slow the machine is."""
    rounds = iter(range(count))
    return lambda *_: next(rounds)
