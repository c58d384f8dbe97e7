"""Seconds until a whole report closes: input by input, in one call, and on two workers.

    python benchmarks/cores.py FOLDER NAME...

Choose networks that close within the default timeout. The workers are started before they are timed.
"""

import sys
import time
from pathlib import Path

import torch

import torchabstract as ta


def seconds(path: Path, *, together: bool = True, jobs: int = 1) -> str:
    model, domain = ta.load(f"{path}.onnx"), ta.Domain.load(f"{path}.domain.json")
    calls = [None] if together else [[i] for i in range(len(domain))]
    start = time.perf_counter()
    reports = [ta.impact(model, domain, inputs, output=0, n_jobs=jobs) for inputs in calls]
    closed = all(entry.status == "closed" for report in reports for entry in report)
    return f"{time.perf_counter() - start:.2f}" + ("" if closed else " (open)")


def main() -> None:
    torch.set_num_threads(1)
    folder, *names = sys.argv[1:]
    seconds(Path(folder, names[0]), jobs=2)
    print("| Network | Input by input | One call | `n_jobs=2` |\n" + "|---" * 4 + "|")
    for name in names:
        ways = [{"together": False}, {}, {"jobs": 2}]
        print("|", " | ".join([name, *(seconds(Path(folder, name), **way) for way in ways)]), "|", flush=True)


if __name__ == "__main__":
    main()
