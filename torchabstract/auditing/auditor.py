"""Sharing the time among the cells, a chunk at a time, so that the working memory is capped."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .. import search
from ..analysis.intervals import head_range
from ..analysis.study import Study
from ..domain.choices import choices
from ..question import Stop
from .allowances import Allowances
from .chunk import Chunk, where
from .decisions import Rule
from .listing import MOST_POINTS, answer_by_listing
from .pieces import MOST_PIECES, Cutter
from .points import Outputs, evaluate, most_change
from .regions import Regions
from .searching import answer_by_pieces, answer_by_search
from .verdicts import Judge
from .witnesses import RowWitnesses

_QUESTIONS = 1024
"""In one call of the engine, for each worker."""

_VALUES = 2**22
"""In the points of one chunk."""

_LEAST_SECONDS_A_CELL = 1e-3
"""Where time is short, some cells get answers that are of use, and not all cells answers that are not."""

_STATE = ("lower", "upper", "stable", "flips", "impact_open", "verdict_open", "pieces_open")


def listed_values(regions: Regions, columns: Sequence[int]) -> Tensor | None:
    """The values that the studied columns take, if nothing else moves and they are few."""
    alone = set(regions.moving) <= set(columns)
    return choices(regions.domain, columns, MOST_POINTS) if alone else None


def needs_engine(regions: Regions, groups: Sequence[tuple[int, ...]]) -> bool:
    """If not, an audit spares itself the engine's start-up."""
    cover, ranges = regions.cover(), regions.domain
    wider = (cover.lower < ranges.lower) | (cover.upper > ranges.upper)
    return any(listed_values(regions, columns) is None or wider[list(columns)].any() for columns in groups)


class _Task(NamedTuple):
    group: int
    rows: Tensor  # their positions
    values: Tensor | None  # of the studied columns, if the regions are listed


class Auditor:
    """Holds the state (rows, groups) of all cells, which is valid at any time."""

    def __init__(
        self,
        study: Study,
        regions: Regions,
        groups: Sequence[tuple[int, ...]],
        rule: Rule | None,
        progress: search.Progress | None,
    ) -> None:
        self.study, self.regions, self.groups, self._progress = study, regions, groups, progress
        self._values = [listed_values(regions, columns) for columns in groups]
        self._cutters = {
            columns: Cutter(
                study, rule, columns, regions.moving, choices(regions.domain, columns, MOST_PIECES)
            )
            for columns in groups
        }
        self.allowances = Allowances(
            study, regions.domain, self._cutters, engine=needs_engine(regions, groups)
        )
        self.judge = Judge(study, rule, self.allowances) if rule else None
        self.witnesses = RowWitnesses(regions.rows.to(study.network.dtype), groups, regions.moving)
        self.beyond = regions.beyond(study.network.dtype)
        self.lower = regions.rows.new_zeros(len(regions.rows), len(groups))
        self.upper = torch.full_like(self.lower, torch.inf)
        self.stable, self.flips, self.impact_open, self.verdict_open = (
            torch.full_like(self.lower, value, dtype=torch.bool) for value in (False, False, True, bool(rule))
        )
        self.pieces_open = torch.zeros_like(self.stable)
        for group, cutter in enumerate(self._cutters.values()):
            # Listed values do not reach out to a row beyond them.
            covered = ~self.beyond[:, cutter.columns].any(1) | (cutter.values is None)
            self.pieces_open[:, group] = covered & cutter.applies
        self._finished = 0

    @property
    def open(self) -> Tensor:
        return self.impact_open | self.verdict_open

    def run(self, stop: Stop) -> None:
        self.allowances.inside, self.allowances.everywhere  # noqa: B018 (now, so that the timeout covers them)
        self._report()
        for sweep in itertools.count():
            waiting, tasks = int(self.open.sum()), (*self._listings(), *self._searches())
            for position, task in enumerate(tasks):
                # One chunk of listed regions costs too little to refuse.
                if stop.budget.spent and (sweep or position or task.values is None):
                    break
                cells = len(task.rows)
                least = cells * _LEAST_SECONDS_A_CELL / self.study.solver.workers
                self._work(task, stop.share(cells / waiting, least=least), patient=sweep > 0)
                waiting -= cells
            if stop.budget.spent or not tasks:
                break
        self._bound_the_rest()

    def _work(self, task: _Task, stop: Stop, *, patient: bool) -> None:
        """Pieces settle most verdicts at a fraction of the engine's cost, so all cells get those first."""
        chunk = self._load(task)
        if task.values is not None:
            answer_by_listing(self.study, self.allowances, self.judge, chunk, task.values, stop.budget)
        elif chunk.pieces_open.any():
            answer_by_pieces(self.judge, self._cutters[chunk.columns], chunk, stop)
        if task.values is None and patient:
            answer_by_search(self.study, self.judge, chunk, stop, self._progress and self._report)
        if self.judge and stop.budget.spent:  # the judge may have been cut short
            chunk.verdict_open = ~chunk.stable & ~chunk.flips
        self._store(task, chunk)

    def _listed(self, group: int) -> Tensor:
        """(rows,): a row beyond the range of the studied input has a region of its own, for the engine."""
        return ~self.beyond[:, list(self.groups[group])].any(1) & (self._values[group] is not None)

    def _listings(self) -> list[_Task]:
        """The cheapest first."""
        waiting = self.open
        tasks = [
            (len(values), _Task(group, part, values))
            for group, values in enumerate(self._values)
            if values is not None
            for part in self._parts(
                where(waiting[:, group] & self._listed(group)), len(values) + 4, len(waiting)
            )
        ]
        return [task for _, task in sorted(tasks, key=lambda item: item[0])]

    def _searches(self) -> list[_Task]:
        """In the order of the rows, so that every input has its turn early."""
        aims = self.judge.rule.n_aims if self.judge else 1
        most = max(_QUESTIONS * self.study.solver.workers // aims, 1)
        tasks = [
            _Task(group, part, None)
            for group, waiting in enumerate(self.open.T)
            for part in self._parts(
                where(waiting & ~self._listed(group)), MOST_PIECES * len(self.study.rows) + 4 * aims, most
            )
        ]
        return sorted(tasks, key=lambda task: int(task.rows[0]))

    def _parts(self, index: Tensor, points_each: int, most: int) -> Sequence[Tensor]:
        if not len(index):
            return ()
        width = len(self.regions.domain) + self.study.network.n_outputs
        size = max(min(_VALUES // (points_each * width), most), 1)
        return index.tensor_split(-(-len(index) // size))

    def _load(self, task: _Task) -> Chunk:
        group, index, columns = task.group, task.rows, self.groups[task.group]
        beyond, allowance = self.beyond[index], self.lower.new_zeros(len(index))
        rows, decisions = self.witnesses.rows[index].double(), index.new_zeros(len(index), 0)
        if self.judge:
            inside = self.judge.rule.allowance(self.allowances.inside.total)
            outside = self.judge.rule.allowance(self.allowances.everywhere.total)
            allowance = outside.where(beyond.any(1), inside)
            decisions = self.judge.rule.decide(evaluate(self.study.network, rows).values)
        return Chunk(
            columns=columns,
            rows=rows,
            decisions=decisions,
            boxes=self.regions.boxes(index, columns, beyond, self.study.network.dtype),
            allowance=allowance,
            pairs=self.witnesses.get(index, group).double(),
            **{name: getattr(self, name)[index, group] for name in _STATE},
        )

    def _store(self, task: _Task, chunk: Chunk) -> None:
        """The point nearer to the row comes first in a pair."""
        distance = (chunk.pairs - chunk.rows[:, None]).abs().sum(2)
        swapped = distance[:, 0] > distance[:, 1]
        self.witnesses.put(
            task.rows, task.group, chunk.pairs.flip(1).where(swapped[:, None, None], chunk.pairs)
        )
        for name in _STATE:
            getattr(self, name)[task.rows, task.group] = getattr(chunk, name)
        self._finished += int((~chunk.impact_open & ~chunk.verdict_open).sum())
        self._report()

    def _report(self, *_: int) -> None:
        if self._progress:
            try:
                self._progress(self._finished, self.lower.numel())
            except StopIteration:
                self.study.budget.interrupt()

    def _bound_the_rest(self) -> None:
        """A cell that the time did not reach gets the bound of a box around all regions."""
        if self.upper.isinf().any():
            study, network = self.study, self.study.lowered.network
            outer = study.domain.outward(network.dtype)
            outputs = Outputs.between(*network.output_interval(outer.lower[None], outer.upper[None]))
            crude = most_change(*outputs.weighted(study.rows)) + study.for_a_pair(
                self.allowances.everywhere.drift
            )
            self.upper.clamp_(max=min(float(crude), head_range(study, study.sparse_rows)))
