"""A whole report for each NAME.onnx and NAME.domain.json in a folder, on output 0.

    python benchmarks/run.py FOLDER --timeout 5

Checks that every witness lies in the domain and replays. If the folder has a reference.json with the best
known impacts ({"NAME": {"lower": [...]}}), checks that no bound is below one. Exits with 1 if a check fails.
"""

import argparse
import json
import resource
import sys
import time
from pathlib import Path
from statistics import geometric_mean

import torch
from torch import nn

import torchabstract as ta


def replays(model: nn.Module, report: ta.Report, entry: ta.Entry) -> bool:
    pair = torch.stack(entry.witness)
    shared = [i for i in range(pair.shape[1]) if i not in entry.columns]
    with torch.no_grad():
        first, second = model(pair)[:, 0].tolist()
    inside = bool(report.domain.contains(pair).all() and (pair[0, shared] == pair[1, shared]).all())
    return inside and abs(abs(first - second) - entry.lower) <= report.rounding + report.atol


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="default: all")
    parser.add_argument("--timeout", type=float, default=5.0)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--device")
    args = parser.parse_intermixed_args()
    torch.set_num_threads(args.threads)
    path = args.folder / "reference.json"
    reference = json.loads(path.read_text()) if path.exists() else {}
    failed, shares = False, []
    print("| Network | Seconds | Closed | Bound / witness | Witness / reference | Checks |")
    print("|---" * 6 + "|")
    for name in args.names or sorted(file.stem for file in args.folder.glob("*.onnx")):
        model, domain = (
            ta.load(args.folder / f"{name}.onnx"),
            ta.Domain.load(args.folder / f"{name}.domain.json"),
        )
        start = time.perf_counter()
        report = ta.impact(
            model, domain, output=0, timeout=args.timeout, n_jobs=args.jobs, device=args.device
        )
        seconds = time.perf_counter() - start
        known = [
            (report[i], value) for i, value in enumerate(reference.get(name, {}).get("lower", [])) if value
        ]
        passed = all(replays(model, report, entry) for entry in report)
        passed &= all(entry.upper >= value * (1 - 1e-7) for entry, value in known)
        failed |= not passed
        closed = sum(entry.status == "closed" for entry in report)
        gap = geometric_mean((entry.upper + report.atol) / (entry.lower + report.atol) for entry in report)
        share = "–"
        if known:
            shares.append(geometric_mean((entry.lower + report.atol) / value for entry, value in known))
            share = f"{shares[-1]:.3f}"
        cells = [
            name,
            f"{seconds:.2f}",
            f"{closed}/{len(report)}",
            f"{gap:.2f}",
            share,
            "pass" if passed else "FAIL",
        ]
        print("|", " | ".join(cells), "|", flush=True)
    if shares:
        print(f"\nWitness / reference, geometric mean: {geometric_mean(shares):.3f}")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB")
    return failed


if __name__ == "__main__":
    sys.exit(main())
