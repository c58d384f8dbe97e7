"""One α,β-CROWN run, as a script for the Python of its own environment.

python crown_job.py JOB.json RESULT.json
"""

import json
import runpy
import sys
import time
from pathlib import Path

import torch
from abcrown import ABCrownSolver, ConfigBuilder, VerificationSpec, input_vars, output_vars

SPLITS = {
    "input": {
        "general__enable_incomplete_verification": False,
        "solver__bound_prop_method": "crown",
        "solver__batch_size": 1024,
        "bab__branching__method": "sb",
        "bab__branching__input_split__enable": True,
        "bab__branching__input_split__sort_domain_interval": 1,
        "bab__clip_n_verify__clip_input_domain__enabled": True,
    },
    "relu": {"solver__batch_size": 256, "bab__branching__method": "kfsb"},
}


def chain(layers: list[list]) -> torch.nn.Module:
    modules = []
    for weight, bias in layers:
        linear = torch.nn.Linear(len(weight[0]), len(weight))
        linear.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
        modules += [linear, torch.nn.ReLU()]
    return torch.nn.Sequential(*modules[:-1]).eval()


def twin(job: dict) -> torch.nn.Module:
    if not job["copies"]:
        return chain(job["layers"])
    two_copies = runpy.run_path(str(Path(__file__).with_name("lirpa_job.py")))["Twin"]
    return two_copies(job["layers"], **job["copies"]).eval()


def upper_bound(job: dict, seconds: float) -> float | None:
    """Try to prove that the output stays below the goal, and return how far that got."""
    x, y = input_vars(len(job["lower"])), output_vars(1)
    box = (x >= torch.tensor(job["lower"])) & (x <= torch.tensor(job["upper"]))
    spec = VerificationSpec.build_spec(
        input_vars=x, output_vars=y, input_constraint=box, output_constraint=y[0] < job["goal"]
    )
    options = {"general__device": "cpu", "general__complete_verifier": "bab", "attack__pgd_order": "skip"}
    config = ConfigBuilder.from_defaults().set(**options, **SPLITS[job["split"]], bab__timeout=seconds)
    result = ABCrownSolver(spec, twin(job), config=config).solve()
    if result.status.startswith(("safe", "verified")):
        return job["goal"]
    # Each row holds a lower bound on goal − output.
    margins = [float(row[1]) for row in result.stats["bab"]]
    return job["goal"] - min(margins) if margins and min(margins) < 0 else None


def main(job_path: str, result_path: str) -> None:
    torch.set_num_threads(1)
    job = json.loads(Path(job_path).read_text())
    upper_bound(job, 0.1)  # warm, like every other contender
    start = time.monotonic()
    upper = upper_bound(job, job["seconds"])
    Path(result_path).write_text(json.dumps({"upper": upper, "seconds": time.monotonic() - start}))


if __name__ == "__main__":
    main(*sys.argv[1:])
