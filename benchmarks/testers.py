"""Measure the property testers: python benchmarks/testers.py families|scale|speed|detection [--runs N]"""

import argparse
import resource
import statistics
import time
from collections import Counter

import torch

from torchabstract import testers
from torchabstract.testers import Verdict, families

SIDE = 2000
CHECKS = {"zero": testers.check_zero, "or": testers.check_or}
# Each family, the function that it computes, and the one that it is far from.
FAMILIES = {
    "twins": (families.twins, "zero", None),
    "triples": (families.triples, "zero", None),
    "or_twins": (families.or_twins, "or", None),
    "tilt+": (families.tilt, "or", "zero"),
    "tilt-": (lambda n, m, seed: families.tilt(n, m, sign=-1, seed=seed), "zero", "or"),
    "needle": (families.needle, None, "zero"),
}


def holds(model: torch.nn.Module, witness: torch.Tensor, target: str) -> bool:
    """By the model's own forward pass, which is exact on these families."""
    return bool(witness.any()) and bool(model(witness) > 0) == (target == "zero")


def run_families(runs: int) -> None:
    print("family    target method     role     rejected  bad witnesses  most read")
    for name, (build, correct, far) in FAMILIES.items():
        plan = [(target, "probe") for target in CHECKS]
        plan += [(correct, "one_sided"), (correct, "vanilla")] if correct else [(far, "vanilla")]
        rejected, bad, read = Counter(), Counter(), Counter()
        for seed in range(runs):
            model = build(SIDE, SIDE, seed=seed).to_module()
            for key in plan:
                target, method = key
                options = {"samples": 1000} if key == (far, "vanilla") else {}
                result = CHECKS[target](model, method=method, seed=seed, **options)
                rejected[key] += result.verdict != Verdict.ACCEPT
                bad[key] += result.verdict != Verdict.ACCEPT and not holds(model, result.witness, target)
                read[key] = max(read[key], result.queries / result.total)
        for key in plan:
            role = {correct: "correct", far: "far"}.get(key[0], "wrong")
            counts = f"{rejected[key]:4}/{runs} {bad[key]:14} {read[key]:10.2%}"
            print(f"{name:9} {key[0]:6} {key[1]:10} {role:8} {counts}", flush=True)


def run_scale(runs: int) -> None:
    for build in (families.needle, families.twins):
        result = testers.check_zero(build(100_000, 100_000))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        share = result.queries / result.total
        print(f"lazy {build.__name__}: {result.verdict}, {result.seconds:.2f} s, {share:.3%}, {peak:.0f} MB")
    for n in (2000, 5000, 10_000, 20_000):
        most = max(testers.check_zero(families.needle(n, SIDE), seed=seed).queries for seed in range(runs))
        print(f"{n} inputs, {SIDE} units: {most} queries")


def run_speed(runs: int) -> None:
    """Vanilla settles needle's ties exactly. The bare forward pass is the least that any vanilla costs."""
    model = families.needle(20_000, 20_000).to_module()
    probes = [testers.check_zero(model, seed=seed) for seed in range(runs)]
    vanilla = testers.check_zero(model, method="vanilla", samples=1000, timeout=600)
    x = torch.randint(2, (1000, 20_000), generator=torch.Generator().manual_seed(0)).float()
    start = time.perf_counter()
    model(x)
    plain = time.perf_counter() - start
    times = [result.seconds for result in probes]
    median, found = statistics.median(times), sum(result.verdict == Verdict.REJECT for result in probes)
    print(f"probe: found {found}/{runs}; median {median:.4f} s, first {times[0]:.4f} s")
    print(f"vanilla: {vanilla.verdict} in {vanilla.seconds:.2f} s, {vanilla.seconds / median:.0f}x")
    print(f"the bare float32 forward pass of 1000 inputs: {plain:.2f} s, {plain / median:.0f}x")


def run_detection(runs: int) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.4), layout="constrained")
    cases = {
        "needle": families.needle,
        "tilt": families.tilt,
        "tilt, γ = 0.01": lambda n, m, seed: families.tilt(n, m, gamma=0.01, seed=seed),
    }
    for axes, (name, build) in zip(figure.subplots(1, 3, sharey=True), cases.items(), strict=True):
        curves = {
            "probe, 1 to 64 inputs": [{"inputs": 2**i} for i in range(7)],
            "probe, 8 inputs, on a budget (statistical)": [
                {"inputs": 8, "units": 32, "budget": 500 << i} for i in range(6)
            ],
            "vanilla, 1,000 samples": [{"method": "vanilla", "samples": 1000}],
        }
        for (label, settings), style in zip(curves.items(), ("o-", "s--", "X"), strict=True):
            points = [_detection(build, options, runs) for options in settings]
            print(name, label, [(round(read), rate) for read, rate in points], flush=True)
            axes.plot(*zip(*points, strict=True), style, label=label, markersize=9 if style == "X" else 5)
        axes.set(title=name, xscale="log", xlabel="weights read, of 4,002,000", ylim=(-0.05, 1.05))
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel(f"share of {runs} runs that reject 0")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig("detection.png", dpi=100)
    print("wrote detection.png")


def _detection(build, options: dict, runs: int) -> tuple[float, float]:
    options = {"method": "probe"} | options
    results = [testers.check_zero(build(SIDE, SIDE, seed=seed), seed=seed, **options) for seed in range(runs)]
    rejected = sum(result.verdict in (Verdict.REJECT, Verdict.REJECT_STATISTICAL) for result in results)
    return statistics.mean(result.queries for result in results), rejected / runs


if __name__ == "__main__":
    parts = {
        "families": (run_families, 200),
        "scale": (run_scale, 5),
        "speed": (run_speed, 20),
        "detection": (run_detection, 50),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--runs", type=int)
    arguments = parser.parse_args()
    part, runs = parts[arguments.part]
    with torch.no_grad():
        part(arguments.runs or runs)
