"""A whole report for each NAME.onnx and NAME.domain.json in a folder, on output 0.

    python benchmarks/run.py FOLDER --timeout 5

Checks that every witness lies in the domain and replays, and that no bound is below an impact that the
folder's reference.json knows. Exits with 1 if a check fails.
"""

import argparse
import resource
import sys
import time
from pathlib import Path
from statistics import geometric_mean

import torch
from comparison.references import names_in, reference
from comparison.summary import gap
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
    names, failed, closed_reports, all_shares = args.names or names_in(args.folder), False, 0, []
    print("| Network | Seconds | Closed | Bound / witness | Witness / reference | The least | Checks |")
    print("|---" * 7 + "|")
    for name in names:
        path = args.folder / f"{name}.onnx"
        model, domain = ta.load(path), ta.Domain.load(path.with_suffix(".domain.json"))
        options = {"output": 0, "n_jobs": args.jobs, "device": args.device}
        ta.impact(model, domain, domain.select()[0][:1], timeout=0.05, **options)  # pays for the imports
        start = time.perf_counter()
        report = ta.impact(model, domain, timeout=args.timeout, **options)
        seconds = time.perf_counter() - start
        given, entries = reference(args.folder, name, domain), {entry.columns: entry for entry in report}
        known = [(entries[i,], value) for i, value in given.lower.items() if value]
        passed = all(replays(model, report, entry) for entry in report)
        passed &= all(entry.upper >= value * (1 - given.slack) for entry, value in known)
        failed |= not passed
        closed = sum(entry.status == "closed" for entry in report)
        closed_reports += closed == len(report)
        shares = [(entry.lower + report.atol) / value for entry, value in known]
        all_shares += shares
        witnesses = f"{geometric_mean(shares):.3f} | {min(shares):.3f}" if shares else "– | –"
        cells = f"{seconds:.2f} | {closed}/{len(report)} | {gap(report):.2f} | {witnesses}"
        print(f"| {name} | {cells} | {'pass' if passed else 'FAIL'} |", flush=True)
    print(f"\n- Reports that close: {closed_reports} of {len(names)}")
    if all_shares:
        good = sum(share >= 0.97 for share in all_shares)
        print(f"- Witnesses that reach 97% of the reference: {good} of {len(all_shares)}")
    print(f"- Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB")
    return failed


if __name__ == "__main__":
    sys.exit(main())
