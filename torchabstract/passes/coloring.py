"""Coloring and splitting, after Elboher, Gottschlich and Katz (CAV 2020), on a list of stages.

`rows` says which outputs count: one row of weights, or the identity for all outputs at once.
"""

from dataclasses import replace

import torch
from torch import Tensor

from .graph import Color, Stage

_SIGNS = {Color.GREEN: 1.0, Color.RED: -1.0, Color.COLORLESS: 0.0}


def signs(stage: Stage) -> Tensor:
    """+1 for each green neuron, −1 for each red one and 0 for the rest."""
    return stage.bias.new_tensor([_SIGNS[color] for color in stage.colors])


def combined(last: Stage, rows: Tensor) -> Stage:
    """The outputs that count, which are green."""
    return Stage(rows @ last.weight, rows @ last.bias, None, (Color.GREEN,) * len(rows))


def input_colors(stages: list[Stage], rows: Tensor) -> tuple[Color, ...]:
    """The colors of what feeds the first of some colored stages. A neuron without edges is green."""
    raises, lowers = _edges(stages, rows)
    return tuple(
        Color.COLORLESS if up and down else Color.RED if down else Color.GREEN
        for up, down in zip(raises.any(0).tolist(), lowers.any(0).tolist(), strict=True)
    )


def _edges(stages: list[Stage], rows: Tensor) -> tuple[Tensor, Tensor]:
    """Which edges into the first stage can raise the output, and which can lower it.

    A neuron's edges to several outputs that are combined count as one, which has a single row here.
    """
    stage = stages[0] if len(stages) > 1 else combined(stages[0], rows)
    effect = stage.weight * signs(stage)[:, None]
    both = (signs(stage) == 0)[:, None] & (stage.weight != 0)
    return (effect > 0) | both, (effect < 0) | both


def _colored_output(last: Stage, rows: Tensor) -> Stage:
    weights = rows.sum(0).tolist()
    colors = (Color.GREEN if w > 0 else Color.RED if w < 0 else Color.UNUSED for w in weights)
    return replace(last, colors=tuple(colors))


def colored(stages: list[Stage], rows: Tensor) -> list[Stage]:
    done = [_colored_output(stages[-1], rows)]
    for stage in reversed(stages[:-1]):
        done.insert(0, replace(stage, colors=input_colors(done, rows)))
    return done


def separated(stages: list[Stage], rows: Tensor) -> list[Stage]:
    """The same function with each colorless neuron as a green and a red twin. Greens come first."""
    done = [_colored_output(stages[-1], rows)]
    for stage in reversed(stages[:-1]):
        raises, lowers = _edges(done, rows)
        red = lowers.any(0)
        green = raises.any(0) | ~red
        outgoing = [done[0].weight.where(~lowers, 0)[:, green], done[0].weight.where(lowers, 0)[:, red]]
        done[0] = replace(done[0], weight=torch.cat(outgoing, 1))
        weight, bias = (torch.cat([part[green], part[red]]) for part in (stage.weight, stage.bias))
        colors = (Color.GREEN,) * int(green.sum()) + (Color.RED,) * int(red.sum())
        done.insert(0, Stage(weight, bias, stage.activation, colors, parallel=True))
    return done
