"""Trains the example CNN, and saves it as model.mlir. Needs quantopt[torch]."""

from pathlib import Path

import dataset
import torch
from torch import nn

import quantopt

EPOCHS = 3
BATCH = 100


def make_network() -> nn.Module:
    layers = []
    for before, after in [(1, 16), (16, 32), (32, 64)]:
        conv = nn.Conv2d(before, after, 3, padding=1, bias=False)
        layers += [conv, nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 3 * 3, 10))


def main() -> None:
    torch.manual_seed(0)
    images, labels = map(torch.from_numpy, dataset.load("train"))
    network = make_network()
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, max_lr=1e-2, total_steps=EPOCHS * len(images) // BATCH
    )
    for epoch in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            loss = nn.functional.cross_entropy(network(images[batch]), labels[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
        print(f"epoch {epoch}: loss {loss.item():.3f}")

    any_batch = [{0: torch.export.Dim.DYNAMIC}]
    model = quantopt.from_torch(network, (images[:2],), dynamic_shapes=any_batch)
    model.save(Path(__file__).with_name("model.mlir"))


if __name__ == "__main__":
    main()
