"""Hold the lowering of random models with curves against the models themselves.

For a long run: python -m tests.capture.soundness 3000
"""

import copy
import sys

import torch

from tests.capture.models import exactly, random_model
from torchabstract.capture import lower


def points(domain, dtype, seed):
    corners = torch.stack([domain.lower, domain.upper])
    x = torch.cat([domain.sample(60, torch.Generator().manual_seed(seed)), corners[domain.contains(corners)]])
    return x.to(dtype)


def violations(model, domain, seed=0):
    """What fails at sampled points, and whether the allowances are finite."""
    lowered = lower(model, domain)
    network, found = lowered.network, []
    wide = lower(copy.deepcopy(model).double(), domain.outward(network.dtype))
    x = points(domain.inward(network.dtype), network.dtype, seed)
    truth, noise = exactly(model, x), wide.rounding()
    with torch.no_grad():
        run = copy.deepcopy(model).eval()(x)
    if (
        not ((run - truth).abs() <= lowered.rounding() + noise)
        .where(lowered.rounding().isfinite(), True)
        .all()
    ):
        found.append("rounding")
    # Weights that a model derives, as under weight norm, depend on its type. So this takes the wide one.
    low, high = wide.network.output_interval(x.double(), x.double())
    if ((truth < low - wide.drift - noise) | (truth > high + wide.drift + noise)).any():
        found.append("drift")
    values = x.double()
    for layer in network.layers:  # evaluated without the limits, which `pre_interval` would impose
        z = layer.pre(values)
        slack = 1e-9 * (values.abs() @ layer.weight.abs().T + layer.bias.abs())
        if ((z < layer.known.low - slack) | (z > layer.known.high + slack)).any():
            found.append("limits")
        values = layer.activate(z)
    return found, bool((lowered.rounding() + lowered.drift + noise).isfinite().all())


def main():
    count, finite, failed = int(sys.argv[1]), 0, 0
    for seed in range(count):
        found, bounded = violations(*random_model(seed, curves=True), seed)
        finite, failed = finite + bounded, failed + bool(found)
        if found:
            print(f"seed {seed}: {found}", flush=True)
    print(f"{count} models, {finite} with finite allowances, {failed} with a violation")
    return failed > 0


if __name__ == "__main__":
    sys.exit(main())
