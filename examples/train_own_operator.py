"""Trains a network whose first layer is an operator of its own: how near each point lies to each of some centres."""

import torch

import treadle
from treadle import te


@treadle.torch.operator
def nearness(points, centres, sharpness):
    k = te.reduce_axis((0, points.shape[1]))
    shape = (points.shape[0], centres.shape[0])
    distances = te.compute(shape, lambda i, j: te.sum(te.abs(points[i, k] - centres[j, k]), axis=k))
    return te.compute(shape, lambda i, j: te.exp(-distances[i, j] * sharpness[j]))


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.centres, self.sharpness = torch.nn.Parameter(torch.randn(32, 2)), torch.nn.Parameter(torch.ones(32))
        self.head = torch.nn.Linear(32, 2)

    def forward(self, points):
        return self.head(nearness(points, self.centres, self.sharpness))


torch.manual_seed(0)
points = torch.randn(512, 2)
in_ring = ((points.norm(dim=1) - 1.2).abs() < 0.4).long()
network = torch.compile(Network(), backend="treadle")
optimizer = torch.optim.Adam(network.parameters(), 0.03)
for _ in range(300):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(scores := network(points), in_ring).backward()
    optimizer.step()
right = (scores.argmax(1) == in_ring).float().mean()
print(f"{right:.0%} of the points are classed right")
assert right > 0.95
