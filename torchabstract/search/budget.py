"""How much work goes into one batch, on how many threads, and how much memory the pool gets."""

import functools
from contextlib import AbstractContextManager, nullcontext

import torch
from threadpoolctl import ThreadpoolController

from ..network import Network
from .chain import Chain

BYTES_PER_ROW = 4000
"""Working memory for one input or neuron of one subproblem, generously."""

THREADED_WEIGHTS = 250_000

_thread_pools = functools.cache(ThreadpoolController)


def threads(network: Network) -> AbstractContextManager[object]:
    """Keep a small network on one core, where its batches stay in the cache. More threads slow it down.

    OpenMP keeps this limit for the calling thread only, and torch's own setting is not touched.
    """
    large = sum(layer.weight.numel() for layer in network.layers) >= THREADED_WEIGHTS
    if large or network.device.type != "cpu" or torch.get_num_threads() == 1:
        return nullcontext()
    return _thread_pools().limit(limits=1, user_api="openmp")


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
