"""α,β-CROWN on the twin network, for those who have it installed."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from .cases import Case
from .runs import RTOL, Run

PEERS = ["crown_input", "crown_relu"]


def _twin(case: Case) -> dict | None:
    """A ReLU network's twin as one chain. For a plain chain of one curve, the job builds two copies."""
    layers, box = case.network.layers, torch.stack([case.domain.lower, case.domain.upper])
    if not case.network.curves:
        twin = case.twin()
        layers, box, copies = twin.network.layers, torch.stack([twin.lower, twin.upper]), {}
    elif len(case.network.curves) == 1 and all(layer.kinds.all() for layer in layers[:-1]):
        (curve,), (column,) = case.network.curves, case.question.columns
        box, copies = torch.cat([box, box[:, [column]]], 1), {"activation": curve, "column": column}
    else:
        return None
    weights = [[layer.weight.tolist(), layer.bias.tolist()] for layer in layers]
    return {"layers": weights, "lower": box[0].tolist(), "upper": box[1].tolist(), "copies": copies}


def run(python: str, name: str, case: Case, limit: float) -> Run:
    if not (twin := _twin(case)):
        return Run(limit, limit, case.known, None)
    job = twin | {
        "goal": (1 + RTOL) * case.known,
        "split": name.removeprefix("crown_"),
        "seconds": limit,
    }
    with tempfile.TemporaryDirectory() as folder:
        question, answer = Path(folder, "job.json"), Path(folder, "result.json")
        question.write_text(json.dumps(job))
        command = [Path(python).absolute(), "-P", Path(__file__).with_name("crown_job.py"), question, answer]
        try:
            # It looks at the clock only between batches, so it gets a good deal of slack.
            subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=120 + 5 * limit)
        except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
            print(f"{case.name}, {name}: {(error.stderr or b'')[-400:]!r}", file=sys.stderr)
            return Run(limit, limit, case.known, None)
        return Run(limit=limit, lower=case.known, **json.loads(answer.read_text()))
