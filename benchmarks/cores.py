"""Whole reports on output 0, with one job and with two.

    python benchmarks/cores.py FOLDER NAME... [--timeout 15]

A time means that every input closed, and is the median of three runs if it is under 6 s. A ratio is the
geometric mean of bound over witness at the timeout.
"""

import argparse
import time
from pathlib import Path
from statistics import geometric_mean, median

import torch
from comparison.summary import gap

import torchabstract as ta


def measure(path: Path, jobs: int, timeout: float) -> tuple[float | None, str]:
    """The seconds until the report closes, if it does, and its cell in the table."""
    model, domain = ta.load(f"{path}.onnx"), ta.Domain.load(f"{path}.domain.json")
    ta.impact(model, domain, output=0, timeout=0.1, n_jobs=jobs)
    times: list[float] = []
    while len(times) < 3 and max(times, default=0) < 6:
        start = time.perf_counter()
        report = ta.impact(model, domain, output=0, timeout=timeout, n_jobs=jobs)
        times.append(time.perf_counter() - start)
        if any(entry.status != "closed" for entry in report):
            return None, f"{gap(report):.3f}×"
    return median(times), f"{median(times):.2f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--timeout", type=float, default=15.0)
    args = parser.parse_args()
    torch.set_num_threads(1)
    print("| Network | `n_jobs=1` | `n_jobs=2` | Speed-up |\n" + "|---" * 4 + "|")
    gains: dict[str, list[float]] = {"over": [], "under": []}
    for name in args.names:
        (one, first), (two, second) = (measure(args.folder / name, jobs, args.timeout) for jobs in (1, 2))
        if one and two:
            gains["over" if one > 3 else "under"].append(one / two)
        print(f"| {name} | {first} | {second} | {f'{one / two:.2f}×' if one and two else ''} |", flush=True)
    print()
    for side, values in gains.items():
        if values:
            print(
                f"- Reports that close in {side} 3 s: {geometric_mean(values):.2f}×, least {min(values):.2f}×"
            )


if __name__ == "__main__":
    main()
