"""What the runs add up to: the search against the earlier release and against its peers."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from .runs import EARLY, Run
from .summary import Results, best_known, curves, ratio

PLAIN = ["crown", "crown_input", "crown_relu", "gurobi", "highs"]
"""General tools on the twin network."""


@dataclass(frozen=True)
class Duel:
    """The search and one rival on one network."""

    early: Run
    ours: Run
    theirs: Run
    known: float

    @property
    def speed_up(self) -> float:
        return self.theirs.seconds / self.ours.seconds if self.ours.closed else 0.0

    def excess(self, run: Run) -> float:
        return ratio(run, self.known) - 1

    @property
    def at_least_as_good(self) -> bool:
        return (
            self.speed_up >= 1 if self.theirs.closed else self.excess(self.ours) <= self.excess(self.theirs)
        )


def _duels(results: Results, rivals: list[str], limit: float) -> dict[str, Duel]:
    """Against the best of the rivals, on each network where one of them ran."""
    duels = {}
    for network, result in results.items():
        runs, known = curves(result), best_known(result)
        if finals := [runs[name][-1] for name in rivals if name in runs]:
            best = min(finals, key=lambda run: (0, run.seconds) if run.closed else (1, ratio(run, known)))
            ours = runs["search"]
            # An early run that is missing was skipped because the full one had finished by then.
            early = next((run for run in ours if math.isclose(run.limit, EARLY * limit)), ours[-1])
            duels[network] = Duel(early, ours[-1], best, known)
    return duels


def _tally(claim: str, holds: dict[str, bool]) -> Iterator[str]:
    if holds:
        misses = ", ".join(network for network, good in holds.items() if not good)
        yield f"{claim}: {sum(holds.values())} of {len(holds)}" + (f" (not on {misses})" if misses else "")


def _speed_ups(where: str, duels: dict[str, Duel]) -> Iterator[str]:
    if gains := {network: duel.speed_up for network, duel in duels.items() if duel.theirs.closed}:
        worst = min(gains, key=gains.__getitem__)
        median, least = statistics.median(gains.values()), f"{gains[worst]:.1f}× ({worst})"
        yield f"Speed-up on the {len(gains)} where {where}: median {median:.1f}×, least {least}"


def _against_release(duels: dict[str, Duel], limit: float) -> Iterator[str]:
    yield from _speed_ups("the earlier release closes", duels)
    left = {network: duel for network, duel in duels.items() if duel.theirs.upper and not duel.theirs.closed}
    if left:
        early = statistics.geometric_mean(duel.early.upper / duel.theirs.upper for duel in left.values())
        full = statistics.geometric_mean(duel.ours.upper / duel.theirs.upper for duel in left.values())
        yield (
            f"On the {len(left)} that the earlier release leaves open after {limit:g} s, our bound over its "
            f"bound (geometric mean): {early:.3f} after {EARLY * limit:g} s, {full:.3f} after {limit:g} s"
        )
    good = {network: duel.at_least_as_good for network, duel in duels.items() if duel.theirs.upper}
    yield from _tally("No slower or looser than the earlier release", good)


def _against_plain(duels: dict[str, Duel]) -> Iterator[str]:
    yield from _speed_ups("a plain peer closes", duels)
    twice = {network: duel.speed_up >= 2 for network, duel in duels.items() if duel.theirs.closed}
    yield from _tally("At least twice as fast there", twice)
    halved = {
        network: duel.ours.closed or duel.excess(duel.ours) <= duel.excess(duel.theirs) / 2
        for network, duel in duels.items()
        if not duel.theirs.closed
    }
    yield from _tally("Where no plain peer closes, at most half the excess of the best", halved)


def unsound(results: Results) -> list[str]:
    """The live runs whose bound lies below a value that some pair reaches."""
    return [
        f"{network} ({name})"
        for network, result in results.items()
        for name in result["live"]
        if any(ratio(run, best_known(result)) < 1 - result["slack"] for run in curves(result)[name])
    ]


def lines(results: Results, limit: float) -> str:
    own, relational = _duels(results, ["search"], limit), _duels(results, ["gurobi_relational"], limit)
    slopes = _duels(results, ["slope_bound"], limit)
    found = [
        f"Closed to 1% in {limit:g} s: {sum(duel.ours.closed for duel in own.values())} of {len(own)}",
        *_tally(
            "Within 2× of the best known value", {k: duel.excess(duel.ours) <= 1 for k, duel in own.items()}
        ),
        *_against_release(_duels(results, ["release"], limit), limit),
        *_tally(
            "At least as good as Gurobi on the relational form",
            {network: duel.at_least_as_good for network, duel in relational.items()},
        ),
        *_against_plain(_duels(results, PLAIN, limit)),
        *_tally(
            "At most 2% above the slope bound",
            {network: duel.ours.upper <= 1.02 * duel.theirs.upper for network, duel in slopes.items()},
        ),
        f"Bounds below a known value: {', '.join(unsound(results)) or 'none'}",
    ]
    return "\n".join(f"- {line}" for line in found)
