"""The constants of the search's guesses. None of them affects soundness."""

from dataclasses import dataclass, field

from ..lanes import Pack


@dataclass(frozen=True)
class DualTuning(Pack):
    """See guess/multipliers.py.

    A subproblem's distance from the cutoff, shared among its neurons, is the unit.
    """

    rate: float = 4.9  # of the multipliers' steps
    decay: float = 0.11  # the part of the rate that is left at the last step
    heat: float = 0.16  # of the smoothing
    cooling: float = 3.2  # by how much the heat falls
    recency: float = 9.2  # the mean of the multipliers is over about the last steps / recency
    input_recency: float = 0.4  # times that, for the mean of the inputs
    momentum: float = 0.43
    damping: float = 5.4  # the weight of the smoothed curvature
    input_rate: float = 0.0057
    cut_rate: float = 20.0  # of the inputs that cuts read, beside the others'
    cut_middle: float = 0.2  # the share of that for the middle of a varied input
    cut_step: float = 0.1  # and for its step
    cut_extrapolation: float = 0.9
    input_growth: float = 1.7  # the input rate rises with this power of the cooling
    extrapolation: float = 1.8
    least_distance: float = 0.089  # as a share of the bound, for the rates
    least_heat: float = 0.19  # the same for the heat
    usual_steps: float = 27.0  # a longer run is cooler and slower, by the next two powers of its length
    long_cooling: float = 0.7
    long_slowing: float = 0.91
    usual_inputs: float = 60.0  # more inputs move more slowly, by the next power of their number
    crowd_slowing: float = 1.2
    least_width: float = 0.0068  # of an axis, as a share of the neuron's widest
    least_reach: float = 0.12  # and of what the layer before can move it by
    tilt_rate: float = 5.0  # see guess/tilt.py
    tilt_damping: float = 3.1
    tilt_reach: float = 0.5  # the furthest that m moves in a step
    tilt_target: float = 0.3  # from the cutoff at 0 to the bound at 1
    worst_share: float = 0.29  # of what a neuron could gain at worst, which counts as slack too
    worst_reach: float = 0.7  # that gain is capped at this share of the range of δ


@dataclass(frozen=True)
class BranchTuning(Pack):
    """See guess/branch.py."""

    input_bonus: float = 1.1  # an input's split also settles neurons further down the tree
    bonus_growth: float = 0.086  # it grows with this power of the bound over the cutoff
    varied_bonus: float = 2.1  # for x or x' of an input that varies
    integer_bonus: float = 1.5  # for a whole-numbered input
    binary_bonus: float = 2.7  # for an input that a split fixes
    rounding_share: float = 0.015  # of what rounding an integer could cost
    explained: float = 0.67  # that halves where slack explains this share of the distance from the cutoff
    unsolved: float = 0.1  # if slack explains less, the multipliers are at fault and no split helps
    curve_share: float = 0.51  # of its slack that the split of a curved neuron removes
    deep_share: float = 1.6  # of a deep neuron's slack, put down to the inputs by its derivative
    indirect: float = 0.8  # the power to which the inputs answer for the slack that is left over
    pull: float = 0.13  # how far an input's cut moves from the middle to the relaxation's maximiser
    step_share: float = 0.11  # of all slack, put down to the ranges of the steps
    far: float = 10.0  # beyond this many times the cutoff, only splits of x and x' make headway
    passed_share: float = 0.42  # of the next layer's slack, put down to a neuron's range
    few_inputs: int = 40  # up to here, each input's part in deep neurons is worked out
    trust: float = 0.62  # the power to which a split's measured pay-off enters its score
    prior_trials: float = 2.0
    memory: float = 0.9999
    narrow_room: float = 0.76  # see `advise` for these four
    narrow_gain: float = 0.27
    stalled_room: float = 2.0
    stalled_gain: float = 0.05


@dataclass(frozen=True)
class HuntTuning(Pack):
    """See guess/climb.py."""

    hottest: float = 2.0  # a start's smoothing, in units of each neuron's spread
    coldest: float = 0.051
    fade: float = 0.02  # the part of the smoothing that is left at the end
    pace: float = 0.35  # of the fastest start, in units of each input's range
    slowest: float = 0.1
    decay: float = 0.07
    cut_pace: float = 1.0  # of the inputs that cuts read, beside the others'
    own: float = 0.25  # the share of starts near the question's best pair
    borrowed: float = 0.4  # near another question's
    led: float = 0.2  # at a relaxation's maximiser
    polished: float = 0.8  # the share of those that only get a finer, cooler climb
    finest: float = 0.005  # by a factor down to this
    shrunk: float = 0.85  # the share of starts that lie near zero or the middle, with many inputs
    many_inputs: float = 200.0  # with fewer, that share falls; with more, hunts take more steps


@dataclass(frozen=True)
class Tuning:
    dual: DualTuning = field(default_factory=DualTuning)
    branch: BranchTuning = field(default_factory=BranchTuning)
    hunt: HuntTuning = field(default_factory=HuntTuning)

    input_steps: float = 12.0  # dual steps after the split of an input
    neuron_steps: float = 44.0  # a neuron's split only counts once its multiplier has grown
    unsolved_steps: float = 150.0  # where the parent's multipliers were far from their best
    root_steps: float = 16.0  # in each pass over a goal's first subproblem
    close: float = 0.056  # within this share of the cutoff, precision pays
    close_steps: float = 0.21  # so the steps grow by this share
    usual_leeway: float = 0.009  # between the witness and the cutoff, as a share of that
    least_leeway: float = 0.001  # as a share of the usual one
    refining: float = 0.7  # the least heat and rates follow this power of that share
    balance: float = 0.76  # from a split's mean gain at 0 to the geometric mean of its halves at 1
    spare: float = 0.29  # the share of a batch that extra splits may fill
    round_cost: float = 680_000  # the weights, as `capacity.cost` counts them, in one dual step of a round
    stuck: float = 0.23  # while more than this share of children improve on nothing, the steps multiply
    most_effort: float = 10.0  # up to this factor
    worthwhile: float = 0.0075  # back-substitution runs less often if it narrows the ranges by less
    most_tracked: int = 64  # a larger group of inputs gets no linear form of δ
    most_levels: int = 3  # splits at a time, in haste
    haste: float = 0.76  # once this many batches of subproblems are open, the question is not an easy one
    floor_share: float = 0.5  # values are split at this share of the way from the cutoff to the bound
    least_floor: float = 0.02  # if that raises the cutoff by this share

    starts: float = 23.0  # of a question's first hunt
    first_steps: float = 19.0
    most_steps: float = 33.0
    least_patience: float = 0.1  # the tree's work for each unit of hunting, if hunts gain far more than it
    patience: float = 1.3  # after a hunt that gained something
    most_patience: float = 75.0  # and after many that did not

    sweeps: int = 30  # of the slope bound


TUNING = Tuning()
