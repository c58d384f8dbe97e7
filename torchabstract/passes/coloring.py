"""Coloring and splitting, after Elboher, Gottschlich and Katz (CAV 2020), on a list of stages."""

from dataclasses import replace

import torch
from torch import Tensor

from .graph import Color, Stage

_SIGNS = {Color.GREEN: 1.0, Color.RED: -1.0, Color.COLORLESS: 0.0, Color.UNUSED: 0.0}


def signs(stage: Stage) -> Tensor:
    """+1 for each green neuron, −1 for each red one and 0 for the rest."""
    return stage.bias.new_tensor([_SIGNS[color] for color in stage.colors])


def colors_before(stage: Stage) -> tuple[Color, ...]:
    """The colors of the neurons or inputs that feed a colored stage. One without edges is green."""
    raises, lowers = _edges(stage)
    return tuple(
        Color.COLORLESS if up and down else Color.RED if down else Color.GREEN
        for up, down in zip(raises.any(0).tolist(), lowers.any(0).tolist(), strict=True)
    )


def _edges(stage: Stage) -> tuple[Tensor, Tensor]:
    """Which edges into the stage can raise the output and which can lower it."""
    effect = stage.weight * signs(stage)[:, None]
    colorless = torch.tensor([color is Color.COLORLESS for color in stage.colors], device=effect.device)
    both = colorless[:, None] & (stage.weight != 0)
    return (effect > 0) | both, (effect < 0) | both


def colored(stages: list[Stage], rows: Tensor) -> list[Stage]:
    """The stages colored for the outputs that `rows` combines: one row, or the identity for all outputs."""
    done = [_colored_output(stages[-1], rows)]
    for stage in reversed(stages[:-1]):
        done.insert(0, replace(stage, colors=colors_before(done[0])))
    return done


def _colored_output(stage: Stage, rows: Tensor) -> Stage:
    weights = rows.sum(0).tolist()
    return replace(
        stage, colors=tuple(Color.GREEN if w > 0 else Color.RED if w < 0 else Color.UNUSED for w in weights)
    )


def separated(stages: list[Stage], rows: Tensor) -> list[Stage]:
    """The same function with each colorless neuron as a green and a red twin, the greens first in each stage."""
    done = [_colored_output(stages[-1], rows)]
    for stage in reversed(stages[:-1]):
        following = done[0]
        raises, lowers = _edges(following)
        red = lowers.any(0)
        green = raises.any(0) | ~red
        to_red = lowers | ~green  # a red neuron also keeps its edges to unused outputs
        outgoing = [following.weight.where(~to_red, 0)[:, green], following.weight.where(to_red, 0)[:, red]]
        done[0] = replace(following, weight=torch.cat(outgoing, 1))
        weight, bias = (torch.cat([part[green], part[red]]) for part in (stage.weight, stage.bias))
        colors = (Color.GREEN,) * int(green.sum()) + (Color.RED,) * int(red.sum())
        done.insert(0, Stage(weight, bias, stage.activation, colors, parallel=True))
    return done
