"""Damage model files at random: each must load as a model that lowers, or raise ta.Error.

For a long run: python -m tests.capture.fuzz SECONDS [FOLDER of more files to start from]
"""

import collections
import io
import itertools
import json
import random
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import onnx
import torch

import torchabstract as ta
from tests.capture.graphs import build
from tests.capture.test_onnx import GRAPHS
from tests.capture.zoo import MODELS, seeded
from torchabstract.capture import lower
from torchabstract.capture.onnx_ops import OPERATORS

INTEGERS = [0, 1, -1, 2, 3, -2, 7, 100, 10**4, 10**6, 2**31 - 1, -(2**31), 2**62]
FLOATS = [0.0, -1.0, 0.5, 1e-40, 1e38, float("inf"), float("nan")]


def damage_bytes(data: bytes, rng: random.Random) -> bytes:
    start = rng.randrange(len(data))
    return data[:start] + rng.randbytes(rng.choice([0, 1, 1, 4])) + data[start + rng.choice([1, 1, 4, 500]) :]


def _fields(message):
    """Every place in a protobuf message that holds a value, as (message, field, position or None)."""
    for field, value in message.ListFields():
        repeated = hasattr(value, "extend")
        for position, item in enumerate(value) if repeated else [(None, value)]:
            yield message, field, position
            if field.message_type and field.name != "metadata_props":
                yield from _fields(item)


def damage_onnx(data: bytes, rng: random.Random) -> bytes:
    model = onnx.load_from_string(data)
    names = ["", *(name for node in model.graph.node for name in (*node.input, *node.output))]
    for _ in range(rng.choice([1, 1, 2, 4])):
        message, field, position = rng.choice(list(_fields(model)) or [(model, None, None)])
        if field is None:
            break
        old = getattr(message, field.name) if position is None else getattr(message, field.name)[position]
        choices = {int: INTEGERS, float: FLOATS, str: list(OPERATORS) if field.name == "op_type" else names}
        if isinstance(old, bytes):
            at, word = (
                rng.randrange(len(old) // 8 + 1) * 8,
                rng.choice(INTEGERS).to_bytes(8, "little", signed=True),
            )
            choices[bytes] = [(old[:at] + word + old[at + 8 :])[: len(old)]]
        try:
            if type(old) not in choices:
                message.ClearField(field.name) if position is None else getattr(message, field.name).pop(
                    position
                )
            elif position is None:
                setattr(message, field.name, rng.choice(choices[type(old)]))
            else:
                getattr(message, field.name)[position] = rng.choice(choices[type(old)])
        except ValueError:  # the value does not fit the field
            continue
    return model.SerializeToString()


def _places(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(value, dict | list) and key not in ("metadata", "module_call_graph", "device"):
            yield from _places(value)


def damage_pt2(data: bytes, rng: random.Random) -> bytes:
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(result, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            if name.endswith(".json") and rng.random() < (0.9 if name.endswith("model.json") else 0.2):
                tree = json.loads(content)
                places = list(
                    _places(
                        tree["graph_module"]["graph"]["nodes"]
                        if b"nodes" in content and rng.random() < 0.6
                        else tree
                    )
                )
                for parent, key in rng.sample(places, min(len(places), rng.choice([1, 1, 3]))):
                    others = [p[k] for p, k in places if k == key and not isinstance(p[k], dict | list)]
                    parent[key] = rng.choice(
                        rng.choice([INTEGERS, others or FLOATS, [None, [], {}, "", *FLOATS]])
                    )
                content = json.dumps(tree).encode()
            target.writestr(name, content)
    return result.getvalue()


def originals() -> list[bytes]:
    archive = io.BytesIO()
    torch.export.save(torch.export.export(seeded(MODELS["conv"]), (torch.ones(2, 4),)), archive)
    encoder = build(
        """(int64[N, 1] a, bool[N, 1] b) => (int64[N] label, float[N, 2] y) {
            h = ai.onnx.ml.OneHotEncoder<cats_int64s=[1, 0], zeros=1>(a) r = Reshape(h, s) f = Cast<to=1>(b)
            c = Concat<axis=1>(r, f) g = Gather<axis=1>(c, i)
            label, y = ai.onnx.ml.LinearClassifier<classlabels_ints=[0, 1], coefficients=[1., 2., -1., -2.],
                intercepts=[1., -1.], post_transform="LOGISTIC">(g)}""",
        s=[-1, 2],
        i=[0, 2],
    )
    graphs = [*GRAPHS.values(), *[encoder] * 5]
    return [graph.SerializeToString() for graph in graphs] + [archive.getvalue()] * 10


def attempt(seed: int, files: list[bytes], folder: Path) -> str:
    rng = random.Random(seed)
    data = rng.choice(files)
    damage = damage_bytes if rng.random() < 0.2 else damage_pt2 if data.startswith(b"PK") else damage_onnx
    (folder / "damaged").write_bytes(damage(data, rng))
    try:
        model = ta.load(folder / "damaged")
        lowered = lower(model, ta.Domain.binary(min(model.n_inputs, 10**4)))
    except ta.Error:
        return "refused"
    assert (lowered.rounding() >= 0).all() and (lowered.drift >= 0).all()
    return "loaded"


def main() -> None:
    files = originals() + [
        path.read_bytes() for more in sys.argv[2:] for path in sorted(Path(more).iterdir())
    ]
    outcomes, slowest = collections.Counter(), (0.0, 0)
    begin, deadline = time.process_time(), time.monotonic() + float(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder:
        for seed in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count()):
            start = time.process_time()
            outcomes[attempt(seed, files, Path(folder))] += 1
            slowest = max(slowest, (time.process_time() - start, seed))
    print(f"{dict(outcomes)} in {time.process_time() - begin:.0f} s of processor time")
    print(f"The slowest took {slowest[0]:.1f} s (seed {slowest[1]})")


if __name__ == "__main__":
    main()
