"""A folder of NAME.onnx and NAME.domain.json, with or without reference.json, as timed questions."""

from dataclasses import dataclass
from pathlib import Path

from torch import nn

import torchabstract as ta
from torchabstract import capture
from torchabstract.export.twin import Twin, twin_network
from torchabstract.network import Network
from torchabstract.question import Question, output_rows
from torchabstract.rewrites import combine_outputs, pure_relu

from .references import reference
from .runs import Run


@dataclass(frozen=True, eq=False)
class Case:
    """The impact of one input on the first logit."""

    path: Path
    model: nn.Module
    network: Network
    domain: ta.Domain
    question: Question
    known: float  # the best value that a pair is known to reach
    slack: float  # how far, relatively, `known` may lie above the truth
    recorded: dict[str, Run]  # earlier runs of peers

    @property
    def name(self) -> str:
        return self.path.stem

    def twin(self) -> Twin:
        network = combine_outputs(pure_relu(self.network), self.question.outputs)
        return twin_network(network, self.domain, self.question.columns)


def load_case(folder: Path, name: str, seconds: float) -> Case:
    """Without a reference, up to twice `seconds` go into choosing the input and finding its best value."""
    path = folder / f"{name}.onnx"
    model, domain = ta.load(path), ta.Domain.load(path.with_suffix(".domain.json"))
    given = reference(folder, name, domain)
    if given.column is not None:
        column, known = given.column, given.lower[given.column]
    else:
        entries = ta.impact(model, domain, output=0, timeout=seconds, logits=True).entries
        ranked = sorted(entries, key=lambda entry: entry.lower)
        ranked = [entry for entry in ranked if entry.lower > 0] or ranked
        middle = ranked[len(ranked) // 2]
        column = middle.columns[0]
        alone = ta.impact(model, domain, [column], output=0, rtol=1e-4, timeout=seconds, logits=True)
        known = max(middle.lower, alone.entries[0].lower)
    network = capture.lower(model, domain, logits=True).network
    question = Question(domain.select([column])[0][1], output_rows(0, network.n_outputs))
    return Case(path, model, network, domain, question, known, given.slack, given.recorded)
