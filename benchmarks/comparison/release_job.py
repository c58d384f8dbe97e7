"""Times `ta.impact` of the CHECKOUT on PYTHONPATH: "ready", then a line of JSON out for each line in.

python release_job.py CHECKOUT
"""

import json
import sys
import time
from pathlib import Path

import torch

import torchabstract as ta


def run(path: str, columns: list[int], rtol: float, limit: float) -> dict:
    try:
        model, domain = ta.load(path), ta.Domain.load(Path(path).with_suffix(".domain.json"))
        for seconds in (limit / 100, limit):  # warm, like every other contender
            start = time.monotonic()
            (entry,) = ta.impact(model, domain, [tuple(columns)], 0, rtol, 0.0, seconds, logits=True).entries
    except ta.ModelError:
        return {"seconds": 0.0, "lower": 0.0, "upper": None}
    return {"seconds": time.monotonic() - start, "lower": entry.lower, "upper": entry.upper}


if __name__ == "__main__":
    if not Path(ta.__file__).is_relative_to(sys.argv[1]):
        sys.exit(f"{sys.argv[1]} holds no torchabstract")
    torch.set_num_threads(1)
    print("ready", flush=True)
    for line in sys.stdin:
        print(json.dumps(run(**json.loads(line))), flush=True)
