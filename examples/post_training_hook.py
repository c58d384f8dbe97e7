"""A post-training hook: train with the impact penalty, and let a Lightning callback reduce the result.

python examples/post_training_hook.py OUTPUT_DIRECTORY
"""

import sys

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import torchabstract as ta

STEPS = 600
DOMAIN = ta.Domain([-1] * 12, [1] * 12, names=["speed", "load", "slope", *(f"sensor_{i}" for i in range(9))])


class Regressor(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(12, 24), nn.ReLU(), nn.Linear(24, 1))

    def forward(self, x):
        return self.net(x)

    def training_step(self, batch):
        x, y = batch
        return nn.functional.mse_loss(self(x), y) + 0.1 * ta.training.impact_penalty(self, DOMAIN)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.02)
        # Unused weights only settle at zero if the learning rate decays.
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def main(directory):
    torch.manual_seed(0)
    x = 2 * torch.rand(2000, 12) - 1
    y = (x[:, 0] + x[:, 1]).abs() + x[:, 2] + 0.1 * torch.randn(2000)  # the sensors play no part
    callback = ta.training.ReduceCallback(DOMAIN, max_error=0.05, directory=directory, timeout=20)
    trainer = lightning.Trainer(
        max_steps=STEPS,
        callbacks=[callback],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(Regressor(), DataLoader(TensorDataset(x, y[:, None]), batch_size=64, shuffle=True))
    print(callback.outcome.reduction)
    print("Kept:", *callback.outcome.reduction.names)
    print("Wrote:", *callback.outcome.files)


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "run")
