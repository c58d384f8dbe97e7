"""Small models and tables, and an independent account of what a row's region is."""

import torch
from torch import nn

import torchabstract as ta

DOMAIN = ta.Domain(
    [18, 0, -1, 0, 0, 0, 0, 1],
    [90, 5000, 1, 1, 1, 1, 1, 6],
    names=["age", "income", "score", "sex", "town=a", "town=b", "town=c", "rooms"],
    integer=["sex", "rooms"],
    one_hot={"town": [4, 5, 6]},
)


class Scale(nn.Module):
    def forward(self, x):
        return (x - DOMAIN.lower.float()) * (2 / (DOMAIN.upper - DOMAIN.lower)).float() - 1


def network(outputs=1, head=None, activation=nn.ReLU, seed=0):
    """Its logits are centred, so that rows get several decisions."""
    torch.manual_seed(seed)
    model = nn.Sequential(Scale(), nn.Linear(8, 12), activation(), nn.Linear(12, outputs))
    with torch.no_grad():
        model[-1].weight *= 6
        model[-1].bias -= model(table(200)).mean(0)
    return model.append(head) if head else model


def linear(*weights, bias=0.0):
    model = nn.Linear(len(weights), 1)
    with torch.no_grad():
        model.weight[0], model.bias[0] = torch.tensor(weights), bias
    return model


def table(count, seed=0):
    return DOMAIN.sample(count, torch.Generator().manual_seed(seed)).float()


def sampled_pairs(domain, rows, columns, radius, count=200):
    """(rows, count, 2, n). Half of the shared values lie near the region's corners."""
    generator = torch.Generator().manual_seed(1)
    rows, reach = rows.double()[:, None], radius * (domain.upper - domain.lower) * ~domain.integer
    noise = 2 * torch.rand(len(rows), count, len(domain), generator=generator, dtype=torch.float64) - 1
    noise[:, ::2] = noise[:, ::2].sign()
    shared = rows + 0.999 * reach * noise
    inside = (domain.lower <= rows) & (rows <= domain.upper)
    shared = shared.clamp(domain.lower, domain.upper).where(inside & (reach > 0), shared)
    pairs = shared[:, :, None].repeat(1, 1, 2, 1)
    fresh = domain.sample(pairs[..., 0].numel(), generator).view(pairs.shape)
    pairs[..., list(columns)] = fresh[..., list(columns)]
    return pairs


@torch.no_grad()
def check(audit, model, radius, decide=None, change=lambda a, b: (a - b).abs().amax(-1)):
    """No sampled pair beats a bound or a stable verdict, and every witness replays on the model itself."""
    domain, rows = audit.domain, audit.rows
    assert audit.upper.isfinite().all() and (audit.lower <= audit.upper).all()
    assert not (audit.stable & audit.flips).any()
    for i, (name, columns) in enumerate(zip(audit.inputs, audit.columns, strict=True)):
        pairs = sampled_pairs(domain, rows, columns, radius).to(rows.dtype)
        a, b = model(pairs.flatten(0, 2)).unflatten(0, pairs.shape[:3]).unbind(2)
        room = min(audit.rounding, 1e-4 * float(a.abs().max()))
        assert (change(a, b).amax(1) <= audit.upper[:, i] + room).all()
        x, other = torch.stack([torch.stack(audit.witness(row, name)) for row in range(len(rows))], 1)
        assert (change(model(x), model(other)) >= audit.lower[:, i] - room).all()
        shared = [column for column in range(len(domain)) if column not in columns]
        reach = radius * (domain.upper - domain.lower) * ~domain.integer
        assert torch.equal(x[:, shared], other[:, shared])
        assert ((x.double() - rows).abs() <= reach * 1.001)[:, shared].all()
        assert domain.outward(x.dtype).contains(torch.stack([x, other]))[:, ~audit.outside].all()
        if decide:
            assert not ((decide(a) != decide(b)).flatten(1).any(1) & audit.stable[:, i]).any()
            for row in audit.flips[:, i].nonzero()[:, 0]:
                assert (decide(model(x[row, None])) != decide(model(other[row, None]))).any()
