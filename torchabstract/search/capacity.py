"""How much work goes into one call of a kernel, and how much memory the search gets."""

import functools
from contextlib import AbstractContextManager, nullcontext

import torch
from threadpoolctl import ThreadpoolController

from ..lanes import Workers
from .chain import Chain
from .tuning import TUNING, Tuning

BLOCK = 16
"""The most lanes that compiled code takes at once."""

BLOCKS_PER_THREAD = 8
"""More threads make a round larger only up to this, as a large round wastes work on a small tree."""

BYTES_PER_ROW = 2000
"""Working memory in torch for one input or neuron of one subproblem, generously."""

ROW_COST = 50
"""A row's arithmetic in a dual step takes about as long as this many weights."""

CUT_COST = 3
"""The same for an entry in the matrices of a region's cuts."""

SETUP_STEPS = 20
"""All of bounding a subproblem but its dual steps takes about as long as this many of them."""

CALL_COST = 150_000_000
"""The weights, so counted, that one block gets through in about a tenth of a second."""

_thread_pools = functools.cache(ThreadpoolController)


def one_torch_thread(device: torch.device) -> AbstractContextManager[object]:
    """The search's own tensors are small, and idle OpenMP threads would spin beside its kernels.

    OpenMP keeps this limit for the calling thread only, and torch's own setting is not touched.
    """
    if device.type != "cpu" or torch.get_num_threads() == 1:
        return nullcontext()
    return _thread_pools().limit(limits=1, user_api="openmp")


def _free(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 4 << 30


def cost(chain: Chain) -> int:
    """Of one dual step, in weights."""
    return len(chain.weights) + ROW_COST * (chain.rows - chain.n) * (1 + chain.curved) + 4 * chain.n


def batch_size(chain: Chain, workers: Workers, tuning: Tuning = TUNING, cuts: int = 0) -> int:
    """The subproblems in a round: whole blocks for each thread, or what a tenth of a card holds."""
    if workers.device.type == "cpu":
        step = cost(chain) + CUT_COST * cuts * (chain.n + cuts)
        blocks = min(max(int(tuning.round_cost / (BLOCK * step)), 1), 32)
        return BLOCK * max(blocks, min(blocks, BLOCKS_PER_THREAD) * workers.threads)
    return min(max(_free(workers.device) // (10 * BYTES_PER_ROW * (chain.rows + cuts)), 2), 1 << 16)


def root_lanes(chain: Chain, workers: Workers) -> int:
    if workers.compiled:
        return BLOCK * (workers.threads if cost(chain) > TUNING.round_cost / BLOCK else 1)
    return min(
        batch_size(chain, workers), max(int(chain.width(layer)) for layer in range(1, chain.depth + 1))
    )


def steps_per_call(chain: Chain, workers: Workers, members: int) -> int:
    """The most steps of tuning or hunting that keep a call short, as nothing can interrupt it."""
    if workers.device.type != "cpu":
        return 1000
    return max(CALL_COST // (-(-members // (BLOCK * workers.threads)) * cost(chain)), 8)


def substitutions_per_call(chain: Chain, layer: int, cuts: int, layers: int = 1) -> int:
    """The same for the neurons of each of some layers up to this one. Each costs about two dual steps."""
    each = int(chain.first_weight[layer]) + ROW_COST * chain.rows + 4 * CUT_COST * cuts * chain.n
    return max(CALL_COST // (2 * layers * each), 1)


def shortest_round(chain: Chain) -> float:
    """About the seconds that it takes on a CPU. With less time left, a round would overrun the timeout."""
    return SETUP_STEPS * cost(chain) / (10 * CALL_COST) if chain.bias.device.type == "cpu" else 0.0


def pool_bytes(device: torch.device) -> int:
    return 1100 << 20 if device.type == "cpu" else _free(device) // 3


def witness_bytes(device: torch.device) -> int:
    return 256 << 20 if device.type == "cpu" else _free(device) // 10
