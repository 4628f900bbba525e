import itertools

import numpy as np
import pytest
import torch

from coach_lite.errors import InputError
from coach_lite.filters.action_ranges import BoxMasking, LinearBoxToBoxMap
from coach_lite.filters.action_tables import (
    AttentionDiscretization,
    BoxDiscretization,
    FullDiscreteActionSpaceMap,
    PartialDiscreteActionSpaceMap,
)
from coach_lite.filters.outputs import OutputFilter
from coach_lite.spaces import ActionSpace

LARGEST = float(np.finfo(np.float32).max)


def space(low=(), high=(), choices=()):
    return ActionSpace(np.array(low, float), np.array(high, float), choices)


def build(actions, *filters):
    return OutputFilter({str(index): item for index, item in enumerate(filters)}).build(actions)


def test_each_dimension_has_its_own_bounds(device):
    module = build(space([-1, 100], [1, 200], (3,))).to(device)
    result = module(torch.tensor([[0.0, 0, 2], [-1, 1, 0], [0.5, -0.5, 1]], device=device))
    assert result.dtype == torch.float64 and result.tolist() == [[0, 150, 2], [-1, 200, 0], [0.5, 125, 1]]


def test_a_sample_is_sent_clipped_and_kept_whole():
    sample = torch.tensor([[3.0]])
    assert build(space([-1], [1]))(sample).item() == 1 and sample.item() == 3


def test_unbounded_enormous_and_zero_width_bounds():
    actions = space([-np.inf, -LARGEST, -1.7e308, 0, -np.inf, 5], [np.inf, LARGEST, 1.7e308, np.inf, 2, 5])
    module = build(actions)
    rows = torch.tensor([[7.0] * 6, [-7.0] * 6])
    assert module(rows).tolist() == [[7, 7, 7, 7, 2, 5], [-7, -7, -7, 0, -7, 5]]
    assert module.to_agent(module(rows)).tolist() == [[7, 7, 7, 7, 2, 0], [-7, -7, -7, 0, -7, 0]]
    wild = module(torch.tensor([[np.inf] * 6, [-np.inf] * 6, [np.nan] * 6])).numpy()
    assert np.isfinite(wild).all() and (actions.low <= wild).all() and (wild <= actions.high).all()


def test_random_boxes_match_interpolation_and_invert():
    random = np.random.default_rng(0)
    low, high = np.sort(random.normal(size=(2, 50)) * 10.0 ** random.integers(-3, 6, 50), 0)
    module, action = build(space(low, high)), torch.randn(20, 50)
    result = module(action).numpy()
    expected = [np.interp(column, [-1, 1], ends) for column, *ends in zip(action.T, low, high, strict=True)]
    np.testing.assert_allclose(result.T, expected, rtol=1e-9)
    assert (low <= result).all() and (result <= high).all()
    torch.testing.assert_close(module.to_agent(module(action)), action.clamp(-1, 1))


def test_masking_narrows_and_gives_bounds():
    module = build(space([-np.inf, 0], [np.inf, np.float32(0.7)], (2,)), BoxMasking(np.array([-4, 0.5]), [0, 0.7]))
    assert module(torch.tensor([[0.0, -1, 1], [9, 9, 0]])).tolist() == [[-2, 0.5, 1], [0, float(np.float32(0.7)), 0]]
    assert module.actions.bounded.all() and not module.changes_choices


def test_a_linear_map_sets_the_units_of_later_filters():
    module = build(space([100], [200], (3,)), LinearBoxToBoxMap(0, 10), BoxMasking(2, 4))
    rows = torch.tensor([[-1.0, 2], [0.5, 0]])
    torch.testing.assert_close(module(rows), torch.tensor([[120.0, 2], [135, 0]]).double())
    torch.testing.assert_close(module.to_agent(module(rows)), rows)
    assert build(space([100], [200]), LinearBoxToBoxMap(-1, 1))(torch.zeros(1, 1)).item() == 150


@pytest.mark.parametrize(
    ("actions", "filters", "expected"),
    [
        (space([-1, 100], [1, 200]), [BoxDiscretization([2, 3])], itertools.product([-1, 1], [100, 150, 200])),
        (space([0, 5], [1, 5], (2,)), [BoxDiscretization(3)], itertools.product([0, 0.5, 1], [5], [0, 1])),
        (space([0.5], [4.5]), [BoxDiscretization(3, force_int_bins=True)], [[1], [2], [4]]),
        (space([-2], [1]), [BoxDiscretization(3, force_int_bins=True)], [[-2], [-1], [1]]),
        (space([-9], [9]), [BoxMasking(0, 0.2), BoxDiscretization(3)], [[0], [0.1], [0.2]]),
        (space([0] * 4, [4, 5] * 2), [AttentionDiscretization([1, 2])], [[0, 0, 4, 2.5], [0, 2.5, 4, 5]]),
        (space([0, 0], [5, 5]), [AttentionDiscretization(2, True)], [[0, 2], [2, 5]]),
        (space(choices=(5,)), [PartialDiscreteActionSpaceMap([4, 1])], [[4], [1]]),
        (space([0, 0], [1, 1]), [PartialDiscreteActionSpaceMap([np.array([0.5, 1]), (0, 0)])], [[0.5, 1], [0, 0]]),
        (space(choices=(2, 3)), [FullDiscreteActionSpaceMap()], itertools.product(range(2), range(3))),
    ],
)
def test_tables_and_their_inverses(actions, filters, expected, device):
    expected, module = list(map(list, expected)), build(actions, *filters).to(device)
    options = torch.arange(len(expected), device=device).float()[:, None]
    assert module.actions.is_discrete and module.actions.choices == (len(expected),) and module.changes_choices
    assert module(options).tolist() == expected
    logged = torch.cat([options.flip(0), options])
    assert torch.equal(module.to_agent(module(logged).float()), logged)


def test_masks_still_fit_when_options_keep_their_numbers():
    assert not build(space(choices=(3,))).changes_choices
    assert not build(space(choices=(3,)), FullDiscreteActionSpaceMap()).changes_choices
    assert build(space(choices=(3,)), PartialDiscreteActionSpaceMap([0, 2, 1])).changes_choices


@pytest.mark.parametrize(
    ("filters", "row", "message"),
    [
        ([], [1.5, 0], "entry 0 of logged action 0 is 1.5"),
        ([], [0, 0.5], "whole numbers from 0 to 1"),
        ([], [np.nan, 0], "is nan"),
        ([], [0], r"shape \(rows, 2\)"),
        ([BoxMasking(0, 0.5)], [0.75, 0], "from 0 to 0.5"),
        ([BoxDiscretization(3)], [0.4, 0], "not among the 6"),
    ],
)
def test_logged_actions_that_the_agent_cannot_take(filters, row, message):
    with pytest.raises(InputError, match=message):
        build(space([0], [1], (2,)), *filters).to_agent(torch.Tensor([row]))


@pytest.mark.parametrize(
    ("actions", "params", "message"),
    [
        (space([0], [np.inf]), BoxDiscretization(3), "Add BoxMasking"),
        (space([-LARGEST], [LARGEST]), LinearBoxToBoxMap(-1, 1), "Add BoxMasking"),
        (space(choices=(2,)), BoxMasking(0, 1), "needs continuous"),
        (space([0], [1]), BoxDiscretization(1), "2 or more"),
        (space([0], [1]), BoxDiscretization([2, 2]), "2 entries for 1"),
        (space([0], [1]), BoxDiscretization(3, True), "3 whole numbers"),
        (space([0] * 64, [1] * 64), BoxDiscretization(2), "more than 1,048,576"),
        (space(choices=(2,) * 64), FullDiscreteActionSpaceMap(), "more than 1,048,576"),
        (space([0], [1]), FullDiscreteActionSpaceMap(), "Use BoxDiscretization"),
        (space([0] * 3, [1] * 3), AttentionDiscretization(2), "two corners"),
        (space([0, 0], [1, 2]), AttentionDiscretization(2), "two corners"),
        (space([0], [1]), BoxMasking(0, 2), "masked_target_space_high: has 2"),
        (space([0], [1]), BoxMasking(1, 0), "Swap them"),
        (space([0], [1]), LinearBoxToBoxMap(0, 10), "no effect"),
        (space([0], [1]), LinearBoxToBoxMap(1, 1), "must be above"),
        (space(choices=(3,)), PartialDiscreteActionSpaceMap([0, 3]), r"within 0\.\.2"),
        (space(choices=(3,)), PartialDiscreteActionSpaceMap([0.5]), "whole number"),
        (space(choices=(3,)), PartialDiscreteActionSpaceMap([[0, 1]]), "needs 1 entries"),
    ],
)
def test_refusals(actions, params, message):
    with pytest.raises(InputError, match=message):
        build(actions, params)
