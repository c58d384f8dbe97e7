"""α,β-CROWN on the twin network, for those who have it installed."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from .cases import Case
from .runs import RTOL, Run

PEERS = ["crown_input", "crown_relu"]


def run(python: str, name: str, case: Case, limit: float) -> Run:
    twin = case.twin()
    job = {
        "layers": [[layer.weight.tolist(), layer.bias.tolist()] for layer in twin.network.layers],
        "lower": twin.lower.tolist(),
        "upper": twin.upper.tolist(),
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
