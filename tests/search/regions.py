"""Random regions inside a box, and the value of a question over a grid of one."""

import torch

from torchabstract.domain import Constraint, Domain, Ellipsoid

KINDS = ("constraints", "equality", "ellipsoid", "thin", "both", "boxes", "union")


def random_region(box, kind, generator):
    """Each part is built around a point of the box, so that none is empty."""
    width = torch.where(box.lower < box.upper, box.upper - box.lower, 1.0)

    def normal(*shape):
        return torch.randn(shape, generator=generator, dtype=torch.float64)

    def constraints(point, count):
        rows = normal(count, len(box)) / width
        limits = rows @ point + 0.2 * normal(count).abs()
        return [
            Constraint(dict(enumerate(row)), upper=limit) for row, limit in zip(rows, limits, strict=True)
        ]

    def ellipsoid(point, thinnest):
        real = (~box.integer).nonzero()[:, 0].tolist()
        turn = torch.linalg.qr(normal(len(real), len(real))).Q * torch.linspace(0.8, thinnest, len(real))
        return Ellipsoid(real, point[real], width[real, None] * turn) if real else None

    def narrowed(point):
        low, high = (point + sign * 0.3 * width * normal(len(box)).abs() for sign in (-1, 1))
        return box.replace(lower=low.maximum(box.lower), upper=high.minimum(box.upper))

    a, b, c = box.sample(3, generator)
    if kind == "equality":
        row = normal(len(box)) / width
        return box.replace(constraints=[Constraint(dict(enumerate(row)), row @ a, row @ a)])
    if kind == "boxes":
        return Domain.union(map(narrowed, (a, b, c)))
    if kind == "union":
        cut = narrowed(b).replace(constraints=constraints(b, 1))
        return Domain.union(
            [box.replace(ellipsoid=ellipsoid(a, 0.1)), cut, box.replace(constraints=constraints(c, 4))]
        )
    return box.replace(
        constraints=constraints(a, {"constraints": 3, "both": 1}.get(kind, 0)),
        ellipsoid=None if kind == "constraints" else ellipsoid(a, 1e-3 if kind == "thin" else 0.2),
    )


def on_grid(f, domain, question, count):
    """The value over a grid of `count` points along each input, by brute force."""
    axes = [
        torch.arange(low, high + 1) if whole else torch.linspace(low, high, count, dtype=torch.float64)
        for low, high, whole in zip(domain.lower.tolist(), domain.upper.tolist(), domain.integer, strict=True)
    ]
    x = torch.stack(torch.meshgrid(*(axis.double() for axis in axes), indexing="ij"), -1)
    inside, y = domain.contains(x), (f(x.flatten(0, -2)) @ question.outputs[0]).view(x.shape[:-1])
    if question.fill is not None:
        x[..., list(question.columns)] = question.fill
        return float((y - (f(x.flatten(0, -2)) @ question.outputs[0]).view(y.shape)).abs()[inside].max())
    high, low = (
        y.masked_fill(~inside, -torch.inf).amax(question.columns),
        y.masked_fill(~inside, torch.inf).amin(question.columns),
    )
    return float((high - low).max())


def allows(domain, question, pair):
    """Whether a pair is one that a question ranges over."""
    reach = torch.zeros_like(domain.step)
    reach[list(question.columns)] = (
        domain.step[list(question.columns)] if question.fill is None else torch.inf
    )
    inside = domain.contains(pair if question.fill is None else pair[:1]).all()
    return bool(inside and ((pair[0] - pair[1]).abs() <= reach).all())
