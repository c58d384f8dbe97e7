"""What a folder's optional reference.json knows about each network.

"lower" holds impacts that are known to be reached, and "input" is the timed input. The corpus lists them by
position, in float64, with runs of peers under "peers". The everyday set names them, found them in float32,
and has two bounds on the timed input: "crown", after 10 s, and "slope_bound".
"""

import json
from dataclasses import dataclass, field
from pathlib import Path

import torchabstract as ta

from .runs import Run


@dataclass(frozen=True)
class Reference:
    lower: dict[int, float] = field(default_factory=dict)
    slack: float = 1e-7  # how far, relatively, a value in `lower` may lie above the truth
    column: int | None = None
    recorded: dict[str, Run] = field(default_factory=dict)


def names_in(folder: Path) -> list[str]:
    return sorted(path.stem for path in folder.glob("*.onnx") if path.with_suffix(".domain.json").exists())


def reference(folder: Path, name: str, domain: ta.Domain) -> Reference:
    path = folder / "reference.json"
    known = json.loads(path.read_text()).get(name) if path.exists() else None
    if not known:
        return Reference()
    if isinstance(known["lower"], list):
        lower, column, slack = dict(enumerate(known["lower"])), known["input"], 1e-7
        runs = {peer: run for peer, run in known.get("peers", {}).items() if run}
    else:
        lower = {domain.names.index(label): value for label, value in known["lower"].items()}
        column, slack = domain.names.index(known["input"]), 1e-4
        runs = {key: {"seconds": 10.0, "upper": known[key]} for key in ("crown", "slope_bound") if known[key]}
    recorded = {peer: Run(limit=run["seconds"], lower=lower[column], **run) for peer, run in runs.items()}
    return Reference(lower, slack, column, recorded)
