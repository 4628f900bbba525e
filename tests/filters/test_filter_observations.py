import gymnasium as gym
import numpy as np
import pytest
import torch

from coach_lite.errors import InputError
from coach_lite.filters.images import (
    ObservationRescaleSizeByFactorFilter,
    ObservationRescaleToSizeFilter,
    ObservationRGBToYFilter,
)
from coach_lite.filters.selection import (
    ObservationCropFilter,
    ObservationMoveAxisFilter,
    ObservationReductionBySubPartsNameFilter as Reduction,
    ObservationSqueezeFilter,
)
from coach_lite.filters.stacking import ObservationStackingFilter
from coach_lite.filters.values import ObservationClippingFilter, ObservationToUInt8Filter
from coach_lite.spaces import Leaf


def run(params, batch, low=-np.inf, high=np.inf):
    module = params.build(Leaf.box(batch.shape[1:], batch.dtype, low, high))
    result = module(torch.from_numpy(batch)).numpy()
    assert (result.shape[1:], result.dtype) == (module.leaf.shape, module.leaf.stored_dtype)
    assert (module.leaf.low <= result).all() and (result <= module.leaf.high).all()
    return result


def pixels(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@pytest.fixture
def pillow():
    return pytest.importorskip("PIL.Image")


@pytest.mark.parametrize(
    ("bounds", "given", "expected"),
    [
        ((0,), np.float32([-2, 3]), np.float32([0, 3])),
        ((-np.inf, 0), np.float32([-2, 3]), np.float32([-2, 0])),
        ((-5, 200), np.uint8([0, 255]), np.uint8([0, 200])),
        ((0.5, 300), np.uint8([0, 255]), np.float32([0.5, 255])),
        ((-1, 1), np.int64([-7, 0]), np.float32([-1, 0])),
    ],
)
def test_clipping(bounds, given, expected):
    np.testing.assert_array_equal(run(ObservationClippingFilter(*bounds), given[None])[0], expected, strict=True)


def test_to_uint8_rounds_and_saturates():
    assert run(ObservationToUInt8Filter(-1, 3), np.float32([[-9, -1, 0, 2, 3, 9]])).tolist() == [
        [0, 0, 64, 191, 255, 255]
    ]
    assert run(ObservationToUInt8Filter(0, 1), np.array([[False, True]])).tolist() == [[0, 255]]
    assert run(ObservationToUInt8Filter(0, 255), np.uint8([[7, 255]])).tolist() == [[7, 255]]
    assert run(ObservationToUInt8Filter(0, 51), np.uint8([[7, 255]])).tolist() == [[35, 255]]


@pytest.mark.parametrize(
    ("params", "shape", "expected"),
    [
        (ObservationCropFilter(np.array([1, 0]), np.array([3, -1])), (4, 5), lambda x: x[1:3]),
        (ObservationCropFilter([0, 2], [-1, 4]), (4, 5), lambda x: x[:, 2:4]),
        (ObservationMoveAxisFilter(-1, 0), (2, 3, 4), lambda x: x.transpose(2, 0, 1)),
        (ObservationMoveAxisFilter(0, 1), (2, 3, 4), lambda x: x.transpose(1, 0, 2)),
        (ObservationSqueezeFilter(), (1, 3, 1), lambda x: x[0, :, 0]),
        (ObservationSqueezeFilter(), (1,), lambda x: x[0]),
        (ObservationSqueezeFilter(-1), (1, 3, 1), lambda x: x[..., 0]),
        (Reduction([2, 0], Reduction.ReductionMethod.Keep), (4,), lambda x: x[[0, 2]]),
        (Reduction([-1], "Discard"), (4,), lambda x: x[:3]),
        (Reduction(["speed"], "Discard", ["x", "speed", "angle", "speed"]), (4,), lambda x: x[[0, 2]]),
    ],
)
def test_selections_move_values_and_bounds_alike(params, shape, expected):
    values = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    np.testing.assert_array_equal(run(params, values[None], values, values)[0], expected(values), strict=True)


@pytest.mark.parametrize("axis", [0, 1, 2, -1, -3])
def test_stacking_is_a_view_with_the_oldest_frame_first(axis):
    frames = torch.rand(2, 4, 3, 5)
    stacking = ObservationStackingFilter(4, axis).build(Leaf.box((3, 5), low=-np.arange(5)))
    stacked = stacking.join(frames)
    np.testing.assert_array_equal(stacked[1], np.stack(list(frames[1]), axis))
    np.testing.assert_array_equal(stacking.leaf.low, np.stack([np.tile(-np.arange(5), (3, 1))] * 4, axis))
    assert (stacking.size, stacking.leaf.shape, stacked.data_ptr()) == (4, stacked.shape[1:], frames.data_ptr())


def test_luminance_matches_pillow_in_both_layouts(pillow):
    image = pixels(9, 7, 3)
    expected = np.asarray(pillow.fromarray(image).convert("L"))
    for batch in image[None], image.transpose(2, 0, 1)[None]:
        result = run(ObservationRGBToYFilter(), batch, 0, 255)[0]
        assert result.dtype == np.uint8 and np.abs(result - expected.astype(int)).mean() < 0.02


def test_a_stated_layout_settles_an_ambiguous_image():
    image = np.zeros((1, 3, 3, 3), np.uint8)
    image[0, 0, 1, 2] = 255
    assert run(ObservationRGBToYFilter(0), image)[0].tolist() == [[0, 0, 0], [0, 0, 76], [0, 0, 0]]
    assert run(ObservationRGBToYFilter(-1), image)[0].tolist() == [[0, 29, 0], [0, 0, 0], [0, 0, 0]]
    assert run(ObservationRescaleSizeByFactorFilter(2, 0), pixels(1, 7, 7, 12)).shape == (1, 7, 14, 24)
    assert run(ObservationRescaleToSizeFilter((5, 6), -1), pixels(1, 7, 7, 12)).shape == (1, 5, 6, 12)


@pytest.mark.parametrize("size", [(8, 11), (45, 30), (21, 1), (1, 5)])
def test_resizing_matches_pillow_in_every_layout(size, pillow):
    image = pixels(3, 21, 16)
    planes = [pillow.fromarray(plane.astype(np.float32)).resize(size[::-1], pillow.BILINEAR) for plane in image]
    expected, params = np.stack(planes), ObservationRescaleToSizeFilter(size)
    np.testing.assert_allclose(run(params, image.astype(np.float32)), expected, atol=1e-3)
    np.testing.assert_allclose(run(params, image[None], 0, 255)[0], expected, atol=0.501)
    np.testing.assert_allclose(run(params, image.transpose(1, 2, 0)[None])[0], expected.transpose(1, 2, 0), atol=0.501)


def test_ways_to_give_a_size():
    for size in gym.spaces.Box(0, 255, (8, 6, 3), np.uint8), np.array([8, 6, 3]), (8, 6):
        assert run(ObservationRescaleToSizeFilter(size), pixels(2, 20, 20, 3)).shape == (2, 8, 6, 3)
    assert run(ObservationRescaleSizeByFactorFilter(0.29), pixels(1, 100, 10)).shape == (1, 29, 2)


def test_white_stays_white():
    white = np.full((1, 21, 16, 3), 255, np.uint8)
    assert (run(ObservationRGBToYFilter(), run(ObservationRescaleToSizeFilter((9, 7)), white)) == 255).all()


@pytest.mark.parametrize(
    ("params", "shape", "message"),
    [
        (ObservationRGBToYFilter(), (3, 3, 3), "channels_axis: cannot be told"),
        (ObservationRGBToYFilter(), (8, 8), "Give it an RGB image"),
        (ObservationRGBToYFilter(0), (8, 8, 3), "has length 8"),
        *[
            (ObservationRescaleSizeByFactorFilter(2), shape, "channels_axis: cannot be told")
            for shape in [(7, 7, 12), (16, 10, 10), (3, 3, 3), (4, 4, 12)]
        ],
        (ObservationRescaleSizeByFactorFilter(0.01), (8, 8), "no pixels"),
        (ObservationRescaleSizeByFactorFilter(1e6), (8, 8), "The limit is"),
        (ObservationRescaleSizeByFactorFilter(2, 0), (8, 8), "no effect"),
        (ObservationRescaleToSizeFilter((4, 4)), (8,), "needs an image"),
        (ObservationRescaleToSizeFilter((4, 4, 1)), (8, 8, 3), "changes the channels"),
        (ObservationCropFilter([0], [2]), (4, 4), "each of the 2 axes"),
        (ObservationCropFilter([0], [5]), (4,), "within 0:4"),
        (ObservationCropFilter([2], [2]), (4,), "keeps 2:2"),
        (ObservationMoveAxisFilter(2, 0), (4, 4), "axis_origin: is 2"),
        (ObservationSqueezeFilter(0), (4, 1), "has length 4"),
        (ObservationStackingFilter(2, 2), (4,), "stacking_axis: is 2"),
        (ObservationClippingFilter(1, 0), (4,), "must be below clipping_high"),
        (ObservationToUInt8Filter(1, 1), (4,), "must be below input_high"),
        (Reduction(["x"], "Keep"), (2,), "Give indices or all_part_names"),
        (Reduction(["sped"], "Keep", ["x", "speed"]), (2,), "Did you mean 'speed'"),
        (Reduction(["x"], "Keep", ["x"]), (2,), "each of the 2 elements"),
        (Reduction([2], "Keep"), (2,), "from 0 to 1"),
        (Reduction([0, 1], "Discard"), (2,), "every element"),
        (Reduction([0], "Keep"), (2, 2), "from a vector"),
    ],
)
def test_refusals(params, shape, message):
    with pytest.raises(InputError, match=message):
        params.build(Leaf.box(shape))
