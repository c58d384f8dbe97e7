"""Proving drafts, and keeping the best reduction so far."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from .. import search
from ..budget import Budget
from ..question import Answer, Status, Stop
from .removal import Folded, Removal
from .scout import Draft, Scout, Unit

_REFITS = 12  # times that a witness may send a set back for new fill values


@dataclass(frozen=True, eq=False)
class Proof:
    """What a method has shown of a draft, in exact arithmetic."""

    draft: Draft
    answer: Answer


@dataclass(frozen=True, eq=False)
class Certified:
    proof: Proof
    folded: Folded
    allowance: float

    @property
    def error(self) -> float:
        return padded(self.proof.answer.upper, self.allowance)


def padded(upper: float, allowance: float) -> float:
    """The error to claim. It leaves room for `check` to get other last digits on another machine."""
    return upper * (1 + 1e-6) + allowance * 1.02


class Prover:
    """`best` is the largest reduction certified so far, and `proofs` the tightest proof of each set tried."""

    def __init__(
        self, removal: Removal, scout: Scout, rtol: float, atol: float, progress: search.Progress | None
    ) -> None:
        self.removal, self.scout, self.progress = removal, scout, progress
        self.rtol, self.atol = rtol, atol
        self.proofs: dict[Unit, Proof] = {}
        self.unfinished: Status | None = None  # why a larger set may yet fit
        watch = Budget()
        self.best = self._certify(self._nothing())
        self.allowance = self.best.allowance  # a guess for sets that have not been folded
        removal.clock = removal.clock.less(1.5 * watch.elapsed())  # the last proof needs a model too

    def _nothing(self) -> Proof:
        (draft,) = self.scout.draft([()], Budget.of(0))
        return Proof(draft, Answer(0.0, 0.0, self.removal.pair(draft.points[0]), Status.CLOSED))

    def _certify(self, proof: Proof) -> Certified:
        folded = self.removal.fold(proof.draft.choice)
        return Certified(proof, folded, self.removal.allowance(folded))

    def room(self, budget: float) -> float:
        """What the budget leaves for the method to prove."""
        return (budget - padded(0.0, self.allowance)) * (1 - 2e-6)

    def running(self) -> bool:
        return not self.removal.clock.spent

    def report(self, *counts: int) -> None:
        try:
            if self.progress:
                self.progress(len(self.best.folded.choice.columns), len(self.removal.study.domain))
        except StopIteration:
            self.removal.clock.interrupt()
            self.unfinished = Status.INTERRUPTED
            raise

    def stop(self, clock: Budget, **levels: float) -> Stop:
        # A gap that is small beside the allowance is not worth closing.
        atol = max(self.atol, self.rtol * self.allowance)
        return replace(Stop(clock, self.rtol, atol), **levels)

    def prove(self, drafts: Sequence[Draft], stop: Stop) -> list[Proof]:
        questions = [draft.choice.question(self.removal.network) for draft in drafts]
        known = []
        for draft in drafts:
            earlier = self.proofs.get(draft.choice.columns)
            fresh = Answer(0.0, math.inf, self.removal.pair(draft.points[0]), Status.TIMEOUT)
            known.append(earlier.answer if earlier and earlier.draft is draft else fresh)
        proofs = list(map(Proof, drafts, self.removal.solve(questions, stop, known, self.report)))
        self.scout.remember(torch.stack([proof.answer.witness[0] for proof in proofs]))
        for proof in proofs:
            earlier = self.proofs.get(proof.draft.choice.columns, proof)
            if proof.answer.upper <= earlier.answer.upper:
                self.proofs[proof.draft.choice.columns] = proof
        return proofs

    def _refit(self, proof: Proof, clock: Budget) -> Draft:
        point = proof.answer.witness[:1, : len(self.removal.study.domain)]
        return self.scout.redraft(proof.draft, point, clock)

    def attempt(self, draft: Draft, budget: float, clock: Budget) -> tuple[Draft, bool | None]:
        """Make the draft the best if it is proved to fit. Returns its last form and None if time ran out."""
        for _ in range(_REFITS):
            room = self.room(budget)
            (proof,) = self.prove([draft], self.stop(clock, rtol=0.0, atol=0.0, prove=room, refute=room))
            if proof.answer.upper <= room:
                certified = self._certify(proof)
                if certified.error <= budget:
                    self.best = certified
                    return draft, True
                self.allowance = certified.allowance * 1.001
            elif proof.answer.lower > room:
                draft = self._refit(proof, clock)
            else:
                return draft, False if proof.answer.status is Status.LOOSE else None
            if draft.estimate > self.room(budget):
                break
            if clock.spent:
                return draft, None
        return draft, False

    def force(self, columns: Unit, budget: float | None) -> bool:
        """Start from this set, unless there is a budget that it is not proved to fit."""
        (draft,) = self.scout.draft([columns], self.removal.clock.share(0.2), rounds=5)
        if budget is not None:
            return bool(self.attempt(draft, budget, self.removal.clock)[1])
        self.best = self._certify(self.tightest(draft, self.removal.clock))
        return True

    def adopt(self, budget: float) -> None:
        """Take the largest set that happens to be proved within the budget."""
        fitting = [proof for proof in self.proofs.values() if proof.answer.upper <= self.room(budget)]
        self._offer(max(fitting, key=_merit, default=self.best.proof), budget)

    def _offer(self, proof: Proof, budget: float) -> None:
        if _merit(proof) >= _merit(self.best.proof):
            same = proof.draft is self.best.proof.draft
            certified = replace(self.best, proof=proof) if same else self._certify(proof)
            larger = _merit(proof)[0] > _merit(self.best.proof)[0]
            if certified.error <= (budget if larger else self.best.error):
                self.best = certified

    def tightest(self, draft: Draft, clock: Budget) -> Proof:
        """The best proof for a draft's set. While there is time to restart, witnesses improve its fill."""
        patience = clock.share(0.25)
        for turn in range(_REFITS):
            stop, hasty = self.stop(clock), turn < _REFITS - 1 and not patience.spent
            # A method may also stop at a bound below `refute`, so such a bound has to be a closed one.
            surprise = draft.estimate + 0.99 * (self.rtol * draft.estimate + stop.atol) if hasty else math.inf
            (proof,) = self.prove([draft], replace(stop, refute=surprise))
            surprised = proof.answer.lower > surprise
            if (clock if surprised else patience).spent or proof.answer.status is Status.LOOSE:
                break
            draft = self._refit(proof, patience)
            least = self.proofs[draft.choice.columns].answer.upper
            if draft.estimate * (1 + 2 * self.rtol) + stop.atol >= least:
                break
        return self.proofs[draft.choice.columns]

    def tighten(self, budget: float) -> None:
        if self.best.folded.choice.columns and self.running():
            self._offer(self.tightest(self.best.proof.draft, self.removal.clock), budget)

    def status(self) -> Status:
        answer = self.best.proof.answer
        otherwise = answer.status if answer.status in (Status.LOOSE, Status.MEMORY) else Status.TIMEOUT
        stop = self.stop(Budget())
        return self.unfinished or stop.status(answer.lower, answer.upper, otherwise)

    def output_bounds(self) -> list[float]:
        """A bound for each output of the best reduction. The other outputs often need less than the worst."""
        network, proof = self.removal.network, self.best.proof
        count, spent = network.n_outputs, self.removal.clock.elapsed()
        if count == 1 or not proof.answer.upper or not self.running():
            return [proof.answer.upper] * count
        questions = [proof.draft.choice.question(network, output) for output in range(count)]
        known = [replace(proof.answer, lower=0.0)] * count
        answers = self.removal.solve(
            questions, self.stop(self.removal.clock.share(1, spent)), known, self.report
        )
        return [min(answer.upper, proof.answer.upper) for answer in answers]


def _merit(proof: Proof) -> tuple[int, float]:
    return len(proof.draft.choice.columns), -proof.answer.upper
