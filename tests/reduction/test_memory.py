"""The stated limits, from both sides, in a process with 6 GB of address space."""

import subprocess
import sys

import pytest
import torch

SCRIPT = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (6 << 30, 6 << 30))
import math, torch, torchabstract as ta
from tests.reduction.models import mlp
torch.set_num_threads(1)

def attempt(widths, **arguments):
    domain = ta.Domain([0] * widths[0], [1] * widths[0])
    try:
        small = ta.reduce(mlp(widths), domain, **arguments)
    except ta.Error as error:
        return print("refused", "limit" in str(error))
    print("reduced", small.lower <= small.error < math.inf)

attempt([20_000, 16, 1], max_error=5, timeout=1)
for extra in (0, 1):
    attempt([100_000 + extra, 4, 1], drop=range(50_000), timeout=0)
    attempt([4, 8, 4_000 + extra], drop=[0], timeout=0)
    attempt([4, 8, 100_000 + extra], drop=[0], output=7, timeout=0)
"""


@pytest.mark.skipif(sys.platform != "linux" or bool(torch.version.cuda), reason="needs a tight address space")
def test_inside_each_limit_is_a_result_and_outside_it_an_error():
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert result.stdout.splitlines() == ["reduced True"] * 4 + ["refused True"] * 3, result.stderr
