"""Models whose weights do not depend on a random generator, so that their hashes can be stored."""

import torch
import torch.nn.functional as F
from torch import nn

from tests.capture.models import Apply
from torchabstract.domain import Domain

DOMAIN = Domain([0, 0, 0, 0], [3, 2, 1, 3], integer=[True] * 4)


def _around(*middle):
    return nn.Sequential(nn.Linear(4, 4), *middle, nn.Linear(4, 2))


PIECEWISE_LINEAR = {
    "relu": lambda: _around(nn.ReLU()),
    "double": lambda: _around(nn.LeakyReLU(0.25)).double(),
    "scalers": lambda: _around(Apply(lambda h: (h - 0.1) / 3), nn.BatchNorm1d(4), nn.PReLU(4)),
    "clamps": lambda: _around(Apply(lambda h: torch.maximum(F.relu6(h), h.flip(1).abs()))),
    "image": lambda: _around(
        nn.Unflatten(1, (1, 4)), nn.Conv1d(1, 2, 3, padding=1), nn.AvgPool1d(2), nn.Flatten()
    ),
    "embedding": lambda: Apply(lambda x, table: table(x.long()).flatten(1).sum(1), nn.Embedding(4, 2)),
    "sigmoid": lambda: nn.Sequential(_around(nn.ReLU()), nn.Sigmoid()),
    "mixed_tanh": lambda: _around(nn.Tanh()),
    "softmax": lambda: nn.Sequential(_around(nn.ReLU()), nn.Softmax(1)),
    "log_softmax": lambda: nn.Sequential(_around(nn.ReLU()), nn.LogSoftmax(1)),
}
CURVED = {
    "gelu": lambda: _around(nn.GELU(), nn.Linear(4, 4), nn.ELU(0.5)),
    "spelt_silu": lambda: _around(Apply(lambda h: h * h.sigmoid())),
    "layer_norm": lambda: _around(nn.LayerNorm(4)),
    "product": lambda: _around(Apply(lambda h: h * h.flip(1))),
    "hidden_softmax": lambda: _around(Apply(lambda h: h + h.softmax(1))),
    "softplus": lambda: _around(nn.Softplus(2)),
}


def filled(build):
    model = build()
    with torch.no_grad():
        for k, parameter in enumerate(model.parameters()):
            steps = torch.arange(parameter.numel()).view_as(parameter)
            parameter.copy_((steps * 7 + 3 * k) % 11 / 8 - 0.5)
    return model
