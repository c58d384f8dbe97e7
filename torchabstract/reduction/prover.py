"""Proving drafts, and keeping the best reduction so far."""

import math
from dataclasses import dataclass, replace

from torch import Tensor

from ..budget import Budget
from ..question import Answer, Status, Stop
from .choice import Unit
from .removal import Allowance, Reduced, Removal
from .scout import Draft, Scout

_REFITS = 12  # times that a witness may send a set back for new fill values
_SECONDS_PER_ROUND, _LEAST_SECONDS = 0.02, 2.0  # for the methods that have no rounds
_MOST_OUTPUTS = 64  # that get a bound of their own


@dataclass(frozen=True, eq=False)
class Proof:
    """What a method has shown of a draft, in exact arithmetic."""

    draft: Draft
    answer: Answer  # to the question as it was posed
    point: Tensor  # its witness, as a point of the user's domain
    reached: float  # the error there


@dataclass(frozen=True, eq=False)
class Certified:
    proof: Proof
    reduced: Reduced
    allowance: Allowance

    @property
    def error(self) -> float:
        return self.allowance.claim(self.proof.answer.upper)


class Prover:
    """`best` is the largest reduction certified so far, and `proofs` the tightest proof of each set tried."""

    def __init__(self, removal: Removal, scout: Scout, rtol: float, atol: float) -> None:
        self.removal, self.scout, self.pace = removal, scout, removal.pace
        self.rtol, self.atol = rtol, atol
        self.proofs: dict[Unit, Proof] = {}
        self.loose = False  # whether the work ended with a gap that more time would not close
        watch = self.pace.clock.share(1)
        self._accept(self._certify(self._nothing()))
        self.pace.clock = self.pace.clock.less(1.5 * watch.elapsed())  # the last proof needs a model too

    def _nothing(self) -> Proof:
        point = self.removal.inside(self.scout.sample(1)[0])[None]
        draft = Draft(self.scout.start((), self.scout.fills.middle), 0.0, point.to(self.scout.lower))
        return Proof(draft, Answer(0.0, 0.0, point.repeat(2, 1), Status.CLOSED), point[0], 0.0)

    def _certify(self, proof: Proof) -> Certified:
        reduced = self.removal.fold(proof.draft.choice)
        return Certified(proof, reduced, self.removal.allowance(reduced))

    def _accept(self, certified: Certified) -> None:
        self.best = certified
        self.allowance = certified.allowance  # also the guess for sets that have not been folded
        self.pace.counts = len(self.columns), len(self.removal.domain)

    @property
    def columns(self) -> Unit:
        """Those that the best reduction drops."""
        return self.best.reduced.choice.columns

    def stop(self, clock: Budget, **levels: float) -> Stop:
        # A gap that is small beside the allowance is not worth closing.
        atol = max(self.atol, self.rtol * self.allowance.rounding)
        return Stop(clock, **{"rtol": self.rtol, "atol": atol} | levels)

    def prove(self, draft: Draft, stop: Stop, rounds: float = math.inf) -> Proof:
        """Work on the draft until `stop` or for some rounds, from where an earlier proof of it ended."""
        choice, earlier = draft.choice, self.proofs.get(draft.choice.columns)
        posed = self.removal.pose(choice)
        known = Answer(0.0, math.inf, posed.pair(draft.points[0]), Status.TIMEOUT)
        if earlier and earlier.draft is draft:
            known = earlier.answer
        if not self.removal.study.method.is_search:
            seconds = max(rounds * _SECONDS_PER_ROUND, _LEAST_SECONDS)
            stop = replace(stop, budget=stop.budget.share(1, seconds))
        self.pace.report()
        (answer,) = self.removal.solve(posed, stop, [known], self.pace.meter(rounds))
        self.pace.hurried |= answer.status is Status.TIMEOUT
        point, reached = posed.point(answer.witness), max(answer.lower, 0.0)
        if choice.prediction:
            point = self.removal.inside(point)
            reached = self.scout.error(choice, point)
        self.scout.remember(point[None])
        proof = Proof(draft, answer, point, reached)
        if earlier is None or answer.upper <= earlier.answer.upper:
            self.proofs[choice.columns] = proof
        return proof

    def attempt(self, draft: Draft, budget: float, clock: Budget, rounds: float) -> tuple[Proof, bool | None]:
        """Make the draft the best if it is proved to fit. Returns the last proof, and None if it is open."""
        for _ in range(_REFITS):
            room = self.allowance.room(budget)
            proof = self.prove(draft, self.stop(clock, rtol=0.0, atol=0.0, prove=room, refute=room), rounds)
            # The room is a guess: the set's own model may round less, though never less than the original.
            if proof.answer.upper <= max(room, budget - self.removal.own_error):
                certified = self._certify(proof)
                if certified.error <= budget:
                    self._accept(certified)
                    return proof, True
            if proof.answer.upper <= room:
                if not math.isfinite(certified.error):
                    break
                self.allowance = replace(certified.allowance, rounding=certified.allowance.rounding * 1.001)
            elif proof.answer.lower <= room:
                return proof, False if proof.answer.status in (Status.LOOSE, Status.MEMORY) else None
            elif draft.final or proof.reached <= room:
                break
            else:
                draft = self.scout.redraft(draft, proof.point[None], clock)
            if draft.estimate > self.allowance.room(budget):
                break
            if clock.spent:
                return proof, None
        return proof, False

    def force(self, draft: Draft) -> None:
        """Take this set, whatever its error."""
        self._accept(self._certify(self.tightest(draft, self.pace.clock)))

    def adopt(self, budget: float) -> bool:
        """Take the largest set that happens to be proved within the budget, if it is larger than the best."""
        room = self.allowance.room(budget)
        fitting = [proof for proof in self.proofs.values() if proof.answer.upper <= room]
        proof = max(fitting, key=lambda p: (len(p.draft.choice.columns), -p.answer.upper), default=None)
        if proof is None or len(proof.draft.choice.columns) <= len(self.columns):
            return False
        if (certified := self._certify(proof)).error <= budget:
            self._accept(certified)
        return self.best is certified

    def tightest(self, draft: Draft, clock: Budget, rounds: float = math.inf, rtol: float = 0.0) -> Proof:
        """The best proof for a draft's set. While there is time to restart, witnesses improve its fill."""
        patience, stop = clock.share(0.25), self.stop(clock, rtol=max(rtol, self.rtol))
        if draft.final:
            return self.prove(draft, stop, rounds)
        for turn in range(_REFITS):
            # A method may also stop at a bound below `refute`, so such a bound has to be a closed one.
            surprise = draft.estimate + 0.99 * (stop.rtol * draft.estimate + stop.atol)
            if turn == _REFITS - 1 or patience.spent:
                surprise = math.inf
            proof = self.prove(draft, replace(stop, refute=surprise), rounds)
            surprised = proof.answer.lower > surprise
            if proof.answer.status not in (Status.CLOSED, Status.DECIDED) or clock.spent:
                break
            if patience.spent:
                self.pace.hurried = True
                if not surprised:
                    break
            if surprised and proof.reached <= surprise:  # the witness lies outside the user's domain
                self.prove(draft, stop, rounds)
                break
            draft = self.scout.redraft(draft, proof.point[None], patience)
            least = self.proofs[draft.choice.columns].answer.upper
            if draft.estimate * (1 + 2 * stop.rtol) + stop.atol >= least:
                break
        self.pace.hurried |= turn > 0 and patience.spent
        return self.proofs[draft.choice.columns]

    def tighten(self, clock: Budget) -> None:
        """Lower the best reduction's error. Its fill values may change, unless they are final."""
        if not self.columns or clock.spent:
            return
        self.proofs[self.columns] = self.best.proof
        proof = self.tightest(self.best.proof.draft, clock)
        same = proof.draft is self.best.proof.draft
        certified = replace(self.best, proof=proof) if same else self._certify(proof)
        if certified.error <= self.best.error:
            self._accept(certified)

    def status(self) -> Status:
        proof = self.best.proof
        if self.pace.clock.interrupted:
            return Status.INTERRUPTED
        if self.pace.hurried:
            return Status.TIMEOUT
        if proof.answer.status is Status.MEMORY:
            return Status.MEMORY
        ending = self.stop(Budget()).status(proof.reached, proof.answer.upper, Status.LOOSE)
        return Status.LOOSE if self.loose else ending

    def output_bounds(self) -> list[float]:
        """A bound for each output of the best reduction. The other outputs often need less than the worst."""
        proof, count, clock = self.best.proof, self.removal.plain.n_outputs, self.pace.clock
        if not 1 < count <= _MOST_OUTPUTS or not proof.answer.upper or clock.spent:
            return [proof.answer.upper] * count
        posed = self.removal.pose(proof.draft.choice)
        questions = [replace(posed.question, outputs=row) for row in posed.question.outputs.split(1)]
        known = [replace(proof.answer, lower=0.0)] * count
        if not self.removal.study.method.is_search:
            clock = clock.share(1, clock.elapsed())
        meter = self.pace.meter(max(self.pace.rounds, 32))
        answers = self.removal.solve(posed, self.stop(clock), known, meter, questions)
        return [min(answer.upper, proof.answer.upper) for answer in answers]
