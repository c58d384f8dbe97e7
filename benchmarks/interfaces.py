"""The time of every public function and command on small and large networks, as a Markdown table.

    OMP_NUM_THREADS=1 python benchmarks/interfaces.py

The networks are freshly drawn. Functions run in one process, where a first call also pays for what it
imports. Commands run in a process of their own, so their times include start-up.
"""

import argparse
import contextlib
import importlib.util
import io
import itertools
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import nn

import torchabstract as ta

SMALL, LARGE = (8, 16, 16, 1), (784, 512, 512, 1)
TIMEOUT = 1.0  # seconds, for each call that takes one
BUDGET = 0.2  # the threshold and the largest error; above the large network's float32 rounding
ROWS = 1000  # of the table of data

Case = tuple[str, Callable[[], object]]


def network(widths: tuple[int, ...], activation: type[nn.Module], seed: int) -> nn.Sequential:
    """Untrained, and with a first input that hardly matters."""
    torch.manual_seed(seed)
    layers = [layer for shape in itertools.pairwise(widths) for layer in (nn.Linear(*shape), activation())]
    layers[0].weight.data[:, 0] *= 1e-3
    return nn.Sequential(*layers[:-1])


def inputs(model: nn.Module, domain: ta.Domain) -> Iterator[Case]:
    rows = domain.sample(ROWS, torch.Generator().manual_seed(0))
    np.savetxt("data.csv", rows.numpy(), fmt="%.6f", delimiter=",")
    yield "Domain", lambda: ta.Domain(domain.lower, domain.upper)
    yield "Domain.binary", lambda: ta.Domain.binary(len(domain))
    yield f"Domain.from_data, tensor of {ROWS:,} rows", lambda: ta.Domain.from_data(rows)
    yield f"Domain.from_data, CSV of {ROWS:,} rows", lambda: ta.Domain.from_data("data.csv")
    yield "Domain.from_data, correlated", lambda: ta.Domain.from_data(rows, shape="correlated")
    cut = ta.Constraint({0: 1, 1: -1}, upper=0)
    yield "Domain with a Constraint", lambda: domain.replace(constraints=[cut])
    yield "Domain.union", lambda: ta.Domain.union([domain, domain.replace(upper=2 * domain.upper)])
    yield "Domain.encode, that CSV", lambda: domain.encode("data.csv")
    yield "Domain.sample", lambda: domain.sample(ROWS)
    yield "Domain.contains", lambda: domain.contains(rows)
    yield "Domain.save", lambda: domain.save("domain.json")
    yield "Domain.load", lambda: ta.Domain.load("domain.json")
    yield "trace", lambda: ta.trace(model)
    yield "export_onnx", lambda: ta.export_onnx(model, "net.onnx")
    yield "load", lambda: ta.load("net.onnx")


def analyses(model: nn.Module, domain: ta.Domain) -> Iterator[Case]:
    yield "impact †", lambda: ta.impact(model, domain, timeout=TIMEOUT)
    correlated = ta.Domain.from_data("data.csv", shape="correlated")
    yield "impact, correlated domain †", lambda: ta.impact(model, correlated, timeout=TIMEOUT)
    yield "insignificant †", lambda: ta.insignificant(model, domain, BUDGET, timeout=TIMEOUT)
    yield "direction †", lambda: ta.direction(model, domain, timeout=TIMEOUT)
    yield "training.impact_penalty, backward", lambda: ta.training.impact_penalty(model, domain).backward()
    yield (
        "training.after_training †",
        lambda: ta.training.after_training(model, domain, BUDGET, timeout=TIMEOUT),
    )


def methods(model: nn.Module, domain: ta.Domain) -> Iterator[Case]:
    for method in ["abstraction", "milp"] + ["marabou"] * bool(importlib.util.find_spec("maraboupy")):
        yield (
            f"impact, one input, {method} †",
            lambda method=method: ta.impact(model, domain, [0], timeout=TIMEOUT, method=method),
        )


def audits(model: nn.Module, domain: ta.Domain) -> Iterator[Case]:
    made, options = [], {"radius": 0.01, "decision": 0.0, "timeout": TIMEOUT}
    yield (
        "audit, one input, that CSV †",
        lambda: made.append(ta.audit(model, domain, "data.csv", [1], **options)),
    )
    (audit,) = made
    yield "str(audit)", audit.__str__
    yield "Audit.gate", lambda: audit.gate(0.1)
    yield "Audit.save", lambda: audit.save("audit.json")
    yield "Audit.to_csv", audit.to_csv
    yield "Audit.to_html", audit.to_html
    yield "Audit.to_dataframe", audit.to_dataframe
    yield "Audit.plot, as PNG", lambda: audit.plot().savefig(io.BytesIO())


def views(model: nn.Module, domain: ta.Domain) -> Iterator[Case]:
    report = ta.impact(model, domain, timeout=TIMEOUT / 2)
    yield "str(report)", report.__str__
    yield "Report.save", lambda: report.save("report.json")
    yield "Report.load", lambda: ta.Report.load("report.json")
    yield "Report.to_csv", report.to_csv
    yield "Report.to_html", report.to_html
    yield "Report.to_dataframe", report.to_dataframe
    yield "Report.plot, as PNG", lambda: report.plot().savefig(io.BytesIO())


def reductions(model: nn.Module, domain: ta.Domain) -> Iterator[Case]:
    made = []
    yield "reduce †", lambda: made.append(ta.reduce(model, domain, max_error=BUDGET, timeout=TIMEOUT))
    (small,) = made
    correlated = ta.Domain.from_data("data.csv", shape="correlated")
    yield "reduce, correlated domain †", lambda: ta.reduce(model, correlated, BUDGET, timeout=TIMEOUT)
    yield "Reduction.save", lambda: small.save("small.onnx")
    yield "Reduction.to_html", small.to_html
    yield "Reduction.plot, as PNG", lambda: small.plot().savefig(io.BytesIO())
    yield "check †", lambda: ta.check(model, small.model, "small.certificate.json", timeout=TIMEOUT)


def passes(model: nn.Module, domain: ta.Domain) -> Iterator[Case]:
    graph = ta.trace(model)
    yield "passes.color", lambda: ta.passes.color(graph)
    if len(domain) == SMALL[0]:
        yield "passes.draw", lambda: ta.passes.draw(graph)
    yield "passes.split", lambda: ta.passes.split(graph)
    yield "passes.remove_inputs", lambda: ta.passes.remove_inputs(graph, domain, [0])
    yield "overapproximate", lambda: ta.overapproximate(model, domain, [0])
    yield "underapproximate", lambda: ta.underapproximate(model, domain, [0])
    yield "difference", lambda: ta.difference(model, domain, [0])


def testers(model: nn.Module, domain: ta.Domain) -> Iterator[Case]:
    tester = ta.testers
    shallow = tester.families.tilt(len(domain), 2 * len(domain), gamma=0.5)
    yield "testers.open_weights", lambda: tester.open_weights("net.onnx")
    yield "testers.check_zero", lambda: tester.check_zero(model)
    yield "testers.check_or", lambda: tester.check_or(model)
    yield "testers.check_near_constant", lambda: tester.check_near_constant(model, [1])
    yield "testers.check_trivial", lambda: tester.check_trivial(shallow, eps=0.9, delta=0.9)
    yield "testers.check_generated", lambda: tester.check_generated(model, [lambda x: x[:, 0]])
    yield "testers.decide_exact †", lambda: tester.decide_exact(model, timeout=TIMEOUT)
    yield "testers.find_violation", lambda: tester.find_violation(model, "monotone")
    yield "testers.repair", lambda: tester.repair(model)
    yield "testers.distance_to_constant", lambda: tester.distance_to_constant(model)
    yield "testers.collapse_report", lambda: tester.collapse_report(model)
    yield "testers.junta_report", lambda: tester.junta_report(model)


def python(*arguments: str) -> None:
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    if done.returncode not in (0, 1, 3) or "Traceback" in done.stderr:  # 1 and 3 are verdicts
        raise RuntimeError(f"{shlex.join(arguments)} failed:\n{done.stderr}")


def commands(model: nn.Module, domain: ta.Domain) -> Iterator[Case]:
    source, timeout = "net.onnx --domain domain.json", f"--timeout {TIMEOUT}"
    lines = {
        "--help": "--help",
        "impact --html --json †": f"impact {source} {timeout} --html page.html --json report.json",
        "audit, one input †": f"audit {source} {timeout} --rows data.csv --inputs 1 --radius 0.01",
        "direction †": f"direction {source} {timeout}",
        "reduce -o †": f"reduce {source} {timeout} --max-error {BUDGET} -o small.onnx",
        "check --certificate †": f"check net.onnx {timeout} --certificate small.certificate.json",
    }
    if isinstance(model[1], nn.ReLU):
        lines["export, one input"] = f"export {source} --inputs 0 --threshold {BUDGET} --out queries"
        lines["test"] = "test net.onnx --property zero"
    yield '$ python -c "import torch"', lambda: python("-c", "import torch")
    loading = "import torchabstract.search as search; search.prepare()"
    yield "$ the same, and the engine with its compiled code", lambda: python("-c", loading)
    for name, line in lines.items():
        yield f"$ torchabstract {name}", lambda line=line: python("-m", "torchabstract", *line.split())


def column(model: nn.Sequential, parts: list[Callable[..., Iterator[Case]]]) -> dict[str, str]:
    """Seconds for each case. Later cases read the files that earlier ones write."""
    domain, times = ta.Domain([0.0] * model[0].in_features, [1.0] * model[0].in_features), {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name, call in itertools.chain.from_iterable(part(model, domain) for part in parts):
            started = time.perf_counter()
            call()
            times[name] = f"{time.perf_counter() - started:.3f}"
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    python("-c", "import torchabstract.search as search; search.prepare()")  # the one-off compilation
    general, for_relu = [inputs, analyses, views, audits, reductions], [methods, passes, testers]
    small, large = ("-".join(map(str, widths)) for widths in (SMALL, LARGE))
    columns = {
        f"{small}, first call": column(network(SMALL, nn.ReLU, seed), general + for_relu),
        small: column(network(SMALL, nn.ReLU, seed), [*general, *for_relu, commands]),
        large: column(network(LARGE, nn.ReLU, seed), [*general, *for_relu, commands]),
        f"{small}, tanh": column(network(SMALL, nn.Tanh, seed), [*general, commands]),
        f"{large}, GELU": column(network(LARGE, nn.GELU, seed), [*general, commands]),
    }
    print(f"| Seconds | {' | '.join(columns)} |\n|---|{'---:|' * len(columns)}")
    for name in columns[small]:
        print(f"| {name} | {' | '.join(times.get(name, '') for times in columns.values())} |")
    print(f"\n† With a timeout of {TIMEOUT:g} s. Threads: {torch.get_num_threads()}.")


if __name__ == "__main__":
    main()
