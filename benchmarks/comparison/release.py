"""An earlier release of torchabstract as a peer: a checkout of it, run in a child process."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .cases import Case
from .runs import RTOL, Run


@contextmanager
def runner(checkout: Path) -> Iterator[Callable[[str, Case, float], Run]]:
    checkout = checkout.resolve()
    command = [sys.executable, "-P", Path(__file__).with_name("release_job.py"), checkout]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(checkout)}, **pipes) as child:
        child.stdout.readline()  # its imports would slow whatever is timed first

        def run(name: str, case: Case, limit: float) -> Run:
            job = {"path": str(case.path), "columns": case.question.columns, "rtol": RTOL, "limit": limit}
            print(json.dumps(job), file=child.stdin, flush=True)
            return Run(limit, **json.loads(child.stdout.readline()))

        yield run
