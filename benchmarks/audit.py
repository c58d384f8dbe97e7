"""How tight and how quick audits are.

    python benchmarks/audit.py everyday FOLDER [--lirpa PYTHON]
    python benchmarks/audit.py scale FOLDER

FOLDER holds NAME.onnx, NAME.domain.json, NAME.train.csv and NAME.test.csv for each network, and
reference.json with its timed input. `everyday` audits that input on 200 test rows or fewer at radius 0.01,
and holds the result against sampled pairs and the witnesses. `scale` audits 10,000 and 100,000 rows from a
CSV file, each in a process of its own. All runs are on one thread, after a small one that loads the engine.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pandas
import torch

import torchabstract as ta

RADIUS = 0.01


def opened(folder: Path, name: str) -> tuple[torch.nn.Module, ta.Domain]:
    return ta.load(folder / f"{name}.onnx"), ta.Domain.load(folder / f"{name}.domain.json")


def regions(audit: ta.Audit) -> tuple[torch.Tensor, torch.Tensor]:
    """The ends of each row's region, worked out apart from the audit."""
    domain, rows, (column,) = audit.domain, audit.rows.double(), audit.columns[0]
    reach = RADIUS * (domain.upper - domain.lower) * ~domain.integer
    low, high = (
        (rows - reach).maximum(domain.lower.minimum(rows)),
        (rows + reach).minimum(domain.upper.maximum(rows)),
    )
    low[:, column] = rows[:, column].minimum(domain.lower[column])
    high[:, column] = rows[:, column].maximum(domain.upper[column])
    return low, high


@torch.no_grad()
def faults(audit: ta.Audit, model: torch.nn.Module) -> int:
    """The rows on which a sampled pair beats the bound or the verdict, or the witness does not replay."""
    (low, high), (column,), (name,) = regions(audit), audit.columns[0], audit.inputs
    generator = torch.Generator().manual_seed(0)
    count = 0
    for row in range(len(audit)):
        shares = torch.rand(64, 1, low.shape[1], generator=generator).round().repeat(1, 16, 1).double()
        shares[..., column] = torch.linspace(0, 1, 16)
        values = model(torch.lerp(low[row], high[row], shares).flatten(0, 1).float()).view(64, 16)
        pair = model(torch.stack(audit.witness(row, name)))[:, 0]
        room = min(audit.rounding, 1e-4 * float(values.abs().max()))
        beaten = (values.amax(1) - values.amin(1)).max() > audit.upper[row, 0] + room
        short = (pair[0] - pair[1]).abs() < audit.lower[row, 0] - room
        unstable = audit.stable[row, 0] and values.min() <= 0 < values.max()
        unflipped = audit.flips[row, 0] and (pair[0] > 0) == (pair[1] > 0)
        count += bool(beaten or short or unstable or unflipped)
    return count


def lirpa(python: str, audit: ta.Audit) -> str:
    """Its median bound over our witness, and its milliseconds for each row."""
    layers, (column,), (low, high) = audit.network.layers, audit.columns[0], regions(audit)
    curves = {name for layer in layers for name in layer.curves}
    plain = all(len(layer.runs) == 1 and not layer.slope.any() for layer in layers[:-1])
    if not plain or len(curves) > 1:
        return "not run | "
    job = {
        "layers": [[layer.weight.tolist(), layer.bias.tolist()] for layer in layers],
        "activation": curves.pop() if curves else "relu",
        "column": column,
        "lower": torch.cat([low, low[:, [column]]], 1).tolist(),
        "upper": torch.cat([high, high[:, [column]]], 1).tolist(),
    }
    with tempfile.TemporaryDirectory() as folder:
        question, answer = Path(folder, "job.json"), Path(folder, "result.json")
        question.write_text(json.dumps(job))
        script = Path(__file__).with_name("comparison") / "lirpa_job.py"
        run = subprocess.run(
            [python, "-P", script.absolute(), question, answer], cwd=folder, capture_output=True
        )
        if run.returncode:
            print(run.stderr.decode()[-600:], file=sys.stderr)
            return "failed | "
        result = json.loads(answer.read_text())
    ratio = (torch.tensor(result["upper"]) / audit.lower[:, 0]).median()
    return f"{ratio:.2f} | {1e3 * result['seconds'] / len(audit):.2f}"


def everyday(args: argparse.Namespace) -> None:
    titles = [
        "Network",
        "Input",
        "Median upper/lower",
        "90th percentile",
        "Within 1%",
        "ms a row",
        "Undecided",
    ]
    titles += ["Faults", *(["CROWN, median", "CROWN, ms a row"] if args.lirpa else [])]
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    for name, case in json.loads((args.folder / "reference.json").read_text()).items():
        if args.networks and name not in args.networks.split(","):
            continue
        model, domain = opened(args.folder, name)
        rows = domain.encode(args.folder / f"{name}.test.csv")[: args.rows]
        options = {
            "inputs": [case["input"]],
            "radius": RADIUS,
            "decision": 0 if case["task"] == "logit" else None,
        }
        ta.audit(model, domain, rows[:2], timeout=1, **options)
        audit = ta.audit(model, domain, rows, timeout=args.seconds, **options)
        ratios = (audit.upper / audit.lower)[:, 0]
        cells = [
            name,
            case["input"],
            f"{ratios.median():.3f}",
            f"{ratios.sort().values[int(0.9 * len(rows))]:.3f}",
            f"{(ratios <= 1.0101).double().mean():.0%}",
            f"{1e3 * audit.seconds / len(rows):.1f}",
            str(int(audit.undecided.sum())) if audit.rule else "",
            str(faults(audit, model)),
            *([lirpa(args.lirpa, audit)] if args.lirpa else []),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def pipeline(folder: Path) -> tuple[object, pandas.DataFrame]:
    """A default MLPClassifier behind a scaler and an encoder, on the Adult table with its text put back."""
    from sklearn.compose import make_column_selector, make_column_transformer
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    table = pandas.read_csv(folder / "adult_relu.train.csv")
    target, dummies = table.pop("target"), table.filter(like="=")
    table = table.drop(columns=dummies.columns).join(pandas.from_dummies(dummies.astype(int), sep="="))
    table["sex"] = table["sex"].map({0: "first", 1: "second"})
    columns = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        (OneHotEncoder(), make_column_selector(dtype_exclude="number")),
    )
    return make_pipeline(columns, MLPClassifier(random_state=0)).fit(table, target), table


def measure(model: object, domain: ta.Domain, path: Path, options: dict) -> tuple[float, float, int]:
    """Seconds, peak megabytes and undecided rows."""
    torch.set_num_threads(1)
    ta.audit(model, domain, pandas.read_csv(path, nrows=2), timeout=1, **options)
    start = time.monotonic()
    audit = ta.audit(model, domain, path, timeout=600, **options)
    seconds = time.monotonic() - start
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10, int(audit.undecided.sum())


def scale(args: argparse.Namespace) -> None:
    model, table = pipeline(args.folder)
    domain = ta.Domain.from_data(table)
    cases = {
        "sex, radius 0": {"inputs": ["sex"]},
        "age, radius 0": {"inputs": ["age"]},
        "sex on the logit, radius 0.01": {"inputs": ["sex"], "radius": RADIUS, "logits": True, "decision": 0},
    }
    print("| Audit | Rows | Seconds | ms a row | Peak MB | Undecided |\n" + "|---" * 6 + "|")
    for label, options in cases.items():
        for count in args.counts:
            with (
                tempfile.TemporaryDirectory() as folder,
                ProcessPoolExecutor(1, get_context("spawn")) as child,
            ):
                table.sample(count, replace=True, random_state=0).to_csv(
                    path := Path(folder, "rows.csv"), index=False
                )
                seconds, peak, undecided = child.submit(measure, model, domain, path, options).result()
            cells = f"{count:,} | {seconds:.2f} | {1e3 * seconds / count:.3f} | {peak:.0f} | {undecided}"
            print(f"| {label} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", choices=["everyday", "scale"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--networks", help="names, separated by commas")
    parser.add_argument("--rows", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=5.0)
    parser.add_argument("--lirpa", metavar="PYTHON", help="an interpreter that can import auto_LiRPA")
    parser.add_argument("--counts", type=int, nargs="+", default=[10_000, 100_000])
    args = parser.parse_args()
    torch.set_num_threads(1)
    {"everyday": everyday, "scale": scale}[args.table](args)


if __name__ == "__main__":
    main()
