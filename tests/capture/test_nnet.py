"""The .nnet format, against values worked out by hand."""

import gzip

import pytest
import torch

import torchabstract as ta

# y = 10·(relu(u + v) − 2·relu(u − 1) + 0.5) + 3, with u = (clip(a, 0, 8) − 2) / 2 and v = clip(b, −1, 1).
TEXT = """// Two inputs, in raw units
2,2,1,2,
2,2,1,
0
0.0,-1.0,
8.0,1.0,
2.0,0.0,3.0,
2.0,1.0,1e+01,
1.0,1.0,
1.0,0.0,
0.0,
-1.0,
1.0,-2.0,
0.50,
"""


SPARE_INPUT = TEXT.replace(
    "-1.0,\n8.0,1.0,\n2.0,0.0,3.0,\n2.0,1.0,", "-1.0,7,\n8.0,1.0,9,\n2.0,0.0,8,3.0,\n2.0,1.0,2,"
)


def loaded(text, folder):
    (folder / "net.nnet").write_bytes(text.encode())
    return ta.load(folder / "net.nnet")


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        SPARE_INPUT,
        "\ufeff" + TEXT.replace("\n", "\r\n\r\n"),
        TEXT.replace(",\n", "\n").replace(",", ", "),
    ],
)
def test_inputs_are_clipped_and_both_ends_are_scaled(text, tmp_path):
    x = torch.tensor([[2, 0.5], [6, 1], [100, -7], [-5, 0]])
    assert loaded(text, tmp_path)(x).flatten().tolist() == [13, 18, -12, 8]


def test_impacts_are_in_raw_units(tmp_path):
    (tmp_path / "NET.NNET.gz").write_bytes(gzip.compress(TEXT.encode()))
    report = ta.impact(ta.load(tmp_path / "NET.NNET.gz"), ta.Domain([0, -1], [8, 1]), timeout=None)
    assert [entry.upper for entry in report] == pytest.approx([20, 20], rel=0.011)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT.removesuffix("0.50,\n"), "ends before a bias of layer 2"),
        (TEXT.removesuffix("0,\n"), "cut short"),
        (TEXT + "1.0,\n", "line 15 follows the last bias"),
        (TEXT.replace("1.0,-2.0", "1,0,-2,0"), "line 13 should hold the weights of layer 2"),
        (TEXT.replace("0.50", "half"), "line 14 .* 'half'"),
        (TEXT.replace("0.50", "nan"), "layer 2 .* not finite"),
        (TEXT.replace("8.0", "-8.0"), "minimum"),
        (TEXT.replace("2.0,1.0,1e", "0,1.0,1e"), "divides by zero"),
        (TEXT.replace("\n2,2,1,\n", "\n3,2,1,\n"), "layer sizes"),
        (TEXT.replace("\n2,2,1,\n", "\n2,99999999999,1,\n"), "limit"),
    ],
)
def test_a_damaged_file_is_refused_with_its_place(text, message, tmp_path):
    with pytest.raises(ta.ModelError, match=f"net.nnet: .*{message}"):
        loaded(text, tmp_path)
