"""A folder of NAME.onnx and NAME.domain.json, with or without reference.json, as timed questions."""

import json
from dataclasses import dataclass
from pathlib import Path

from torch import nn

import torchabstract as ta
from torchabstract import capture
from torchabstract.export.twin import Twin, twin_network
from torchabstract.network import Network
from torchabstract.question import Question, output_rows
from torchabstract.rewrites import combine_outputs, pure_relu

from .runs import Run


@dataclass(frozen=True, eq=False)
class Case:
    """The impact of one input on the first logit."""

    name: str
    model: nn.Module
    network: Network
    domain: ta.Domain
    question: Question
    known: float  # the best value that a pair is known to reach
    recorded: dict[str, list[Run]]  # earlier runs of peers

    def twin(self) -> Twin:
        network = combine_outputs(pure_relu(self.network), self.question.outputs)
        return twin_network(network, self.domain, self.question.columns)


def names_in(folder: Path) -> list[str]:
    return sorted(path.stem for path in folder.glob("*.onnx") if path.with_suffix(".domain.json").exists())


def load_case(folder: Path, name: str, seconds: float) -> Case:
    """Without a reference, up to twice `seconds` go into choosing the input and finding its best value."""
    model, domain = ta.load(folder / f"{name}.onnx"), ta.Domain.load(folder / f"{name}.domain.json")
    path = folder / "reference.json"
    if reference := path.exists() and json.loads(path.read_text()).get(name):
        column, peers = reference["input"], reference.get("peers", {})
        known = reference["lower"][column]
        recorded = {
            peer: [Run(limit=run["seconds"], lower=known, **run)] for peer, run in peers.items() if run
        }
    else:
        entries = ta.impact(model, domain, output=0, timeout=seconds, logits=True).entries
        ranked = sorted(entries, key=lambda entry: entry.lower)
        ranked = [entry for entry in ranked if entry.lower > 0] or ranked
        middle = ranked[len(ranked) // 2]
        column, recorded = middle.columns[0], {}
        alone = ta.impact(model, domain, [column], output=0, rtol=1e-4, timeout=seconds, logits=True)
        known = max(middle.lower, alone.entries[0].lower)
    network = capture.lower(model, domain, logits=True).network
    question = Question(domain.select([column])[0][1], output_rows(0, network.n_outputs))
    return Case(name, model, network, domain, question, known, recorded)
