"""How much work goes into one batch, and how much memory into the open subproblems."""

import torch

from .chain import Chain

BYTES_PER_ROW = 4000
"""Working memory for one input or neuron of one subproblem, generously."""


def _free(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 8 << 30


def batch_rows(device: torch.device) -> int:
    """Inputs and neurons in a batch: what stays in a core's cache, or what a tenth of a card holds."""
    if device.type == "cpu":
        return 16_000
    return min(_free(device) // (10 * BYTES_PER_ROW), 2_000_000)


def batch_size(chain: Chain) -> int:
    """Products with large weights need more columns to run at full speed, as far as memory allows."""
    rows = batch_rows(chain.network.device)
    return max(rows // chain.rows, min(32, 4 * rows // chain.rows), 2)


def pool_bytes(device: torch.device) -> int:
    return 800 << 20 if device.type == "cpu" else _free(device) // 3
