"""The search without witnesses or enumeration. Good witnesses would hide a wrong bound."""

import math
from dataclasses import replace
from unittest.mock import patch

import torch

from tests.search.oracles import after_rounds, all_rows, by_torch, precise_value, values_of
from torchabstract import search
from torchabstract.budget import Budget
from torchabstract.question import Stop
from torchabstract.search import exhaustive
from torchabstract.search.driver import Search
from torchabstract.search.witnesses import Witnesses


def blind_search(network, domain, question, target, rounds):
    """The bound after trying to prove `target`, and the Search as it was left."""
    searches = []

    def run(self, progress, original=Search.run):
        searches.append(self)
        return original(self, progress)

    with (
        patch.object(Witnesses, "offer", lambda *_: None),
        patch.object(exhaustive, "worthwhile", lambda *_: False),
        patch.object(Search, "hunt", lambda search, _: setattr(search, "_next_hunt", math.inf)),
        patch.object(Search, "run", run),
    ):
        stop = Stop(Budget(), rtol=0.0, prove=target)
        (answer,) = search.solve(network, domain, [question], stop, progress=after_rounds(rounds))
    return answer.upper, searches[0]


def blind_bound(network, domain, question, target, rounds):
    return blind_search(network, domain, question, target, rounds)[0]


@torch.inference_mode()
def after_raising(finished, target, rounds):
    """The bound after the tree has gone on with a higher cutoff, as it does when a witness improves."""
    tree = finished.tree
    cutoff = torch.full_like(tree.settled, target)
    with patch.object(Witnesses, "offer", lambda *_: None):
        for _ in range(rounds):
            if (counts := tree.prune(cutoff)).any():
                tree.grow(cutoff, counts)
    return float(tree.upper() + finished.problem.charge)


def lost_pairs(finished, pairs):
    """How many pairs (count, 2, n) the tree of one question has lost.

    A pair whose value is not settled must lie in a box whose bound is at least that value, with every neuron
    inside its ranges. This shows an error in one box, which a looser box elsewhere hides in the final bound.
    """
    tree, network, (question,) = finished.tree, finished.problem.smaller, finished.problem.questions
    if not question.two_sided:  # The tree then holds each pair in the order in which its value is positive.
        question, pairs = (
            replace(question, signed=True),
            pairs if question.signed else torch.cat([pairs, pairs.flip(1)]),
        )
    pool, values = tree.pool, values_of(by_torch(network), question, pairs)
    first, second = torch.cat(all_rows(network, pairs), 2).unbind(1)
    rows, boxes = torch.stack([first, second, first - second], 1), pool.store.box[pool.slot].double()
    bounds = pool.bound.minimum(tree.ceiling[pool.goal])

    def lost(own, value):
        kept = boxes[bounds >= value]
        inside = ((kept[:, ::2] <= own) & (own <= kept[:, 1::2])).flatten(1).all(1)
        return bool(value > tree.settled[0] and not inside.any())

    # A value in float64 may be a little too high, so a loss is confirmed with the precise one.
    return sum(
        lost(own, value) and lost(own, math.nextafter(precise_value(network, question, pair), -math.inf))
        for pair, own, value in zip(pairs, rows, values, strict=True)
    )
