"""HiGHS, Gurobi and Marabou behind plain data. These functions run in a child process, without torch."""

import importlib
import io
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import SolverError
from .program import MixedIntegerProgram

MODULES = {"highs": "highspy", "gurobi": "gurobipy", "marabou": "maraboupy.Marabou"}


@dataclass(frozen=True, eq=False)
class Objective:
    """Minimise offset + cost·v. Values above `cutoff` do not matter, and one below `target` is enough."""

    cost: NDArray
    offset: float
    cutoff: float
    target: float
    gap: float
    deadline: float  # time.monotonic() is one clock for all the processes of a machine

    def seconds(self) -> float:
        return max(self.deadline - time.monotonic(), 0.0)


@dataclass(frozen=True, eq=False)
class Progress:
    """No solution lies below `bound`. `finished` says that more time would not help."""

    bound: float
    solution: NDArray | None = None
    finished: bool = False


def load(emit: Callable[[bool], None], module: str) -> None:
    importlib.import_module(module)
    emit(True)


def highs(emit: Callable[[Progress], None], program: MixedIntegerProgram, goal: Objective) -> None:
    import highspy

    solver: Any = highspy.Highs()
    solver.resetGlobalScheduler(True)  # or HiGHS refuses a number of threads other than its first
    options = {
        "output_flag": False,
        "threads": 1,
        "time_limit": goal.seconds(),
        "mip_rel_gap": goal.gap,
        "objective_bound": goal.cutoff,
        "objective_target": goal.target,
    }
    for name, value in options.items():
        solver.setOptionValue(name, value)
    # Column 0 is fixed. As an integer it makes every program a MIP, which reports its bound in one way.
    integer = np.append(True, program.integer[1:])
    sizes = len(program.extent), len(program.lower), len(program.weights)
    layout = int(highspy.MatrixFormat.kRowwise), int(highspy.ObjSense.kMinimize)
    columns = goal.offset, goal.cost, np.zeros_like(program.extent), program.extent
    rows = program.lower, program.upper, program.starts[:-1], program.columns, program.weights
    solver.passModel(*sizes, *layout, *columns, *rows, integer.astype(np.int32))

    reported = -math.inf

    def report(event: Any) -> None:
        """HiGHS can overrun its time limit. What it has proved so far then survives the kill."""
        nonlocal reported
        if reported < event.data_out.mip_dual_bound < math.inf:
            reported = event.data_out.mip_dual_bound
            emit(Progress(min(reported, goal.cutoff)))

    solver.cbMipInterrupt.subscribe(report)
    solver.run()
    status, info, known = solver.getModelStatus(), solver.getInfo(), highspy.HighsModelStatus
    if status in (known.kInfeasible, known.kObjectiveBound):
        emit(Progress(goal.cutoff, finished=True))
    elif status in (known.kOptimal, known.kObjectiveTarget, known.kTimeLimit):
        found = solver.getSolution()
        solution = np.array(found.col_value) if found.value_valid else None
        emit(Progress(min(info.mip_dual_bound, goal.cutoff), solution, status != known.kTimeLimit))
    else:
        emit(Progress(-math.inf, finished=True))


def gurobi(emit: Callable[[Progress], None], program: MixedIntegerProgram, goal: Objective) -> None:
    import gurobipy

    options = {
        "OutputFlag": 0,
        "Threads": 1,
        "MIPGap": goal.gap,
        "Cutoff": goal.cutoff,
        "BestObjStop": goal.target,
    }
    try:
        with gurobipy.Env(params=options) as environment, gurobipy.Model(env=environment) as model:
            variables = _gurobi_model(model, program, goal)
            model.Params.TimeLimit = goal.seconds()
            model.optimize()
            status, known = model.Status, gurobipy.GRB
            if status in (known.INFEASIBLE, known.CUTOFF):
                emit(Progress(goal.cutoff, finished=True))
            elif status in (known.OPTIMAL, known.USER_OBJ_LIMIT, known.TIME_LIMIT):
                solution = np.array(model.getAttr("X", variables)) if model.SolCount else None
                emit(Progress(min(model.ObjBound, goal.cutoff), solution, status != known.TIME_LIMIT))
            else:
                emit(Progress(-math.inf, finished=True))
    except gurobipy.GurobiError as error:
        raise SolverError(
            f'Gurobi failed: {error}. method="milp" uses HiGHS, which needs no licence'
        ) from error


def _gurobi_model(model: Any, program: MixedIntegerProgram, goal: Objective) -> list[Any]:
    import gurobipy

    kinds = ["I", *("I" if whole else "C" for whole in program.integer[1:])]
    variables = model.addMVar(len(kinds), ub=program.extent, obj=goal.cost, vtype=kinds).tolist()
    model.ObjCon = goal.offset
    for start, end, lower, upper in zip(
        program.starts, program.starts[1:], program.lower, program.upper, strict=False
    ):
        row = gurobipy.LinExpr(
            program.weights[start:end].tolist(), [variables[i] for i in program.columns[start:end]]
        )
        for sense, side in [("=", lower)] if lower == upper else [(">", lower), ("<", upper)]:
            if math.isfinite(side):
                model.addLConstr(row, sense, side)
    return variables


def marabou(
    emit: Callable[[tuple[str, NDArray | None]], None], onnx_file: bytes, level: float, deadline: float
) -> None:
    """Can output 0 reach `level` on the unit box? Emits Marabou's verdict, with the point if it is "sat"."""
    from maraboupy import Marabou

    network = Marabou.read_onnx(io.BytesIO(onnx_file))
    inputs = network.inputVars[0].flatten().tolist()
    for variable in inputs:
        network.setLowerBound(variable, 0.0)
        network.setUpperBound(variable, 1.0)
    network.setLowerBound(network.outputVars[0].item(0), level)
    seconds = math.ceil(min(max(deadline - time.monotonic(), 1), 1e6))  # a C int, and 0 would mean no limit
    options = Marabou.createOptions(verbosity=0, timeoutInSeconds=seconds)
    verdict, values, _ = network.solve(verbose=False, options=options)
    emit((verdict, np.array([values[variable] for variable in inputs]) if verdict == "sat" else None))
