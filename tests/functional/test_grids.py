"""The nearest points of a grid, against a search of all points."""

import itertools

import numpy as np
import pytest
import torch

from coach_lite.functional.grids import Grid


@pytest.mark.parametrize(
    ("sizes", "k"),
    [([9], 1), ([9], 4), ([9], 9), ([7, 5], 1), ([7, 5], 6), ([40, 2], 11), ([4, 1, 3], 12), ([5] * 4, 8)],
)
def test_the_nearest_points_are_those_of_a_search(sizes, k):
    grid, points = Grid(sizes, k), np.array(list(itertools.product(*(np.linspace(-1, 1, size) for size in sizes))))
    np.testing.assert_allclose(grid.points(torch.arange(len(points))), points, atol=1e-6)
    places = np.random.default_rng(0).uniform(-1.2, 1.2, (300, len(sizes))).clip(-1, 1)
    distances = np.linalg.norm(places[:, None] - points, axis=2)
    found = grid.nearest(torch.tensor(places).float()).numpy()
    assert all(len(set(row)) == k for row in found)
    np.testing.assert_allclose(np.sort(np.take_along_axis(distances, found, 1)), np.sort(distances)[:, :k], atol=1e-6)


def test_the_work_does_not_grow_with_the_grid():
    assert Grid([2000, 2000], 10).ranks.shape == Grid([10, 10], 10).ranks.shape == (27, 2)
    nearest = Grid([4_000_000], 2).nearest(torch.tensor([[-1.0], [1.0], [0.0]]))
    assert nearest.sort().values.tolist() == [[0, 1], [3_999_998, 3_999_999], [1_999_999, 2_000_000]]
