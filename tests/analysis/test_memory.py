"""Each stated limit, from both sides, in a process with 6 GB of address space."""

import subprocess
import sys

import pytest
import torch

SCRIPT = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (6 << 30, 6 << 30))
import math, torch, torchabstract as ta
from tests.analysis.models import mlp
torch.set_num_threads(1)

def attempt(function, inputs, outputs, chosen=None, output=None):
    model, domain = mlp(inputs, 8, outputs), ta.Domain([0] * inputs, [1] * inputs)
    try:
        found = function(model, domain, chosen and range(chosen), output, timeout=0.2)
    except ta.ArgumentError as error:
        return print("refused", "limit" in str(error))
    entries = found if function is ta.impact else [result.rise for result in found.values()]
    print(len(entries), all(0 <= entry.lower <= entry.upper < math.inf for entry in entries))

for extra in (0, 1):
    attempt(ta.impact, 10_000 + extra, 1)
    attempt(ta.impact, 100_000, 1, chosen=1_000 + extra)
    attempt(ta.impact, 4, 4_000 + extra)
    attempt(ta.direction, 5_773 + extra, 1)
attempt(ta.impact, 100_000, 1)
attempt(ta.impact, 4, 100_000)
attempt(ta.impact, 4, 100_000, output=7)
"""


@pytest.mark.skipif(sys.platform != "linux" or bool(torch.version.cuda), reason="needs a tight address space")
def test_inside_each_limit_is_a_result_and_outside_it_an_error():
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    expected = ["10000", "1000", "4", "5773", *["refused"] * 6, "4"]
    assert result.stdout.splitlines() == [f"{outcome} True" for outcome in expected], result.stderr
