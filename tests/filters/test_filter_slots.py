import copy
import json

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.fx.experimental.proxy_tensor import make_fx

import coach_lite as cl
from coach_lite.errors import InputError
from coach_lite.filters import action_ranges, action_tables, images, normalization, selection, values
from coach_lite.filters.base import ObservationFilter, ObservationTransform
from coach_lite.filters.inputs import InputFilter, NoInputFilter
from coach_lite.filters.normalization import ObservationNormalizationFilter as Normalize
from coach_lite.filters.outputs import NoOutputFilter, OutputFilter
from coach_lite.filters.stacking import ObservationStackingFilter as Stack
from coach_lite.filters.values import ObservationClippingFilter as Clip, RewardRescaleFilter as Rescale
from coach_lite.spaces import ActionSpace, Leaf, flatten_space

BOX = spaces.Box(-9, 9, (1,))
NESTED = flatten_space(spaces.Dict(arm=spaces.Dict(angle=BOX, mode=spaces.Discrete(3)), speed=BOX), "observation")


def named(*filters):
    return {str(index): item for index, item in enumerate(filters)}


def build(filters, leaves=NESTED, stored=True):
    params = InputFilter({name: named(*chain) for name, chain in filters.items()})
    with params.naming_settings():
        return params.build(leaves, 2, 0.9, stored)


def test_adding_removing_and_copying():
    slot = NoInputFilter()
    slot.add_observation_filter("a", "second", Clip())
    slot.add_observation_filter("a", "first", Normalize(), add_as_the_first_filter=True)
    slot.add_observation_filter("a", "first", Normalize(-1))
    slot.copy_filters_from_one_observation_to_another("a", "b")
    slot.observation_filters["a"]["first"].clip_min = -2
    assert list(slot.observation_filters["b"].items()) == [("first", Normalize(-1)), ("second", Clip())]
    for name in "first", "second":
        slot.remove_observation_filter("a", name)
    assert list(slot.observation_filters) == ["b"] and not NoInputFilter().observation_filters
    with pytest.raises(InputError, match="Did you mean 'first'"):
        slot.remove_observation_filter("b", "frist")
    with pytest.raises(InputError, match="RewardFilter"):
        slot.add_reward_filter("wrong kind", Clip())


@pytest.mark.parametrize(
    ("slot", "kind", "item"),
    [(NoInputFilter(), "reward", Rescale(2)), (NoOutputFilter(), "action", action_tables.BoxDiscretization(2))],
)
def test_order_of_reward_and_action_filters(slot, kind, item):
    for name, first in ("a", False), ("b", False), ("c", True):
        getattr(slot, f"add_{kind}_filter")(name, item, first)
    getattr(slot, f"remove_{kind}_filter")("a")
    assert list(getattr(slot, f"{kind}_filters")) == ["c", "b"]


def test_the_most_specific_name_wins_and_categories_and_masks_pass():
    module = build({"observation": [Clip(0, 1)], "arm": [Normalize()]})
    batch = {"arm.angle": torch.Tensor([[2], [4]]), "arm.mode": torch.tensor([0, 2]), "speed": torch.Tensor([[2], [4]])}
    module.update(batch)
    result = {key: value.flatten().tolist() for key, value in module(batch | {"action_mask": torch.ones(2)}).items()}
    assert result == {"arm.angle": [-1, 1], "arm.mode": [0, 2], "speed": [1, 1], "action_mask": [1, 1]}
    assert list(module.leaves) == list(NESTED) and module.leaves["arm.mode"].categorical
    assert (module.leaves["arm.angle"].high, module.leaves["arm.angle"].route) == (5, ("arm", "angle"))


def test_normalisation_leaves_a_discrete_task_alone():
    leaves = flatten_space(spaces.Discrete(4), "observation")
    assert build({"observation": [Normalize()]}, leaves).leaves == leaves


def test_each_filter_learns_from_the_output_of_those_before_it():
    rewards = named(Rescale(10), normalization.ReturnNormalizationFilter())
    module = InputFilter({"speed": named(Clip(0, 2), Normalize(), Clip(0))}, rewards).build(NESTED, 2, 1.0, True)
    module.update({"speed": torch.Tensor([[-9], [9]])})
    assert module({"speed": torch.Tensor([[0.5], [1.5]])})["speed"].tolist() == [[0], [0.5]]
    module.update_reward(torch.Tensor([1, 5]), torch.tensor([False, False]))
    assert module.reward(torch.ones(1)).item() == pytest.approx(0.5)
    module.restart(torch.tensor([True, False]))
    assert module.rewards[1].returns.tolist() == [0, 50]


def test_stacking_changes_only_the_stacked_leaves():
    module = build({"arm": [Clip(0, 1), Stack(4)]})
    assert [leaf.shape for leaf in module.leaves.values()] == [(1,), (), (1,)]
    assert [leaf.shape for leaf in module.stacked_leaves.values()] == [(1, 4), (4,), (1,)]
    assert list(module.stacking) == ["arm.angle", "arm.mode"] and module.stacked_leaves["arm.mode"].categorical


class ForgetfulFilter(ObservationFilter):
    path = "Forgetful"


class Forgetful(ObservationTransform):
    def forward(self, observation):
        return observation.sum(1)


@pytest.mark.parametrize(
    ("filters", "stored", "message"),
    [
        ({"speed": [Stack(2), Clip()]}, True, "observation_filters.speed.1: .* Move it to pre_network_filter"),
        ({"speed": [Stack(2)]}, False, "only input_filter"),
        ({"arm.mode": [Normalize()]}, True, "not categories.*'arm.mode'"),
        ({"arm": [values.ObservationToUInt8Filter(0, 1)]}, True, "not categories"),
        ({"sped": [Clip()]}, True, "Did you mean 'speed'"),
        ({"arm": [], "speed": [], "observation": [Clip()]}, True, "no effect"),
        ({"speed": [ForgetfulFilter()]}, True, "Set `self.leaf`"),
    ],
)
def test_refusals(filters, stored, message):
    with pytest.raises(InputError, match=message):
        build(filters, stored=stored)


EVERY_INPUT = InputFilter(
    {
        "image": named(
            selection.ObservationCropFilter([1, 0, 0], [-1, 10, -1]),
            images.ObservationRescaleToSizeFilter((6, 8)),
            selection.ObservationMoveAxisFilter(-1, 0),
            images.ObservationRescaleSizeByFactorFilter(2),
            images.ObservationRGBToYFilter(),
            Clip(10, 240),
            values.ObservationToUInt8Filter(0, 300),
        ),
        "vector": named(
            selection.ObservationSqueezeFilter(),
            selection.ObservationReductionBySubPartsNameFilter([1], "Discard"),
            Normalize(),
            Clip(0),
            Stack(2),
        ),
    },
    named(
        Rescale(2),
        values.RewardClippingFilter(-1),
        normalization.RewardEwmaNormalizationFilter(),
        normalization.RewardNormalizationFilter(),
        normalization.ReturnNormalizationFilter(),
    ),
)
EVERY_OUTPUT = OutputFilter(
    named(
        action_ranges.LinearBoxToBoxMap(0, 4),
        action_ranges.BoxMasking([1, 2], 3),
        action_tables.BoxDiscretization(3),
        action_tables.PartialDiscreteActionSpaceMap([7, 2, 5]),
    )
)


class EveryFilter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        leaves = {"image": Leaf.box((13, 11, 3), np.uint8, 0, 255), "vector": Leaf.box((1, 3))}
        actions = ActionSpace(np.array([-1.0, 100]), np.array([1.0, 200]))
        self.inputs = EVERY_INPUT.build(leaves, 4, 0.9, True)
        self.table, self.scale = EVERY_OUTPUT.build(actions), OutputFilter().build(actions)

    def forward(self, image, vector, reward, option, learn=False):
        observation = {"image": image, "vector": vector}
        if learn:
            self.inputs.update(observation)
            self.inputs.update_reward(reward, reward > 0)
        image, vector = self.inputs(observation).values()
        return image, vector, self.inputs.reward(reward), self.table(option), self.scale(vector)


def sample(size, device="cpu"):
    image, option = torch.randint(256, (size, 13, 11, 3), dtype=torch.uint8), torch.randint(3, (size, 1)).float()
    return tuple(item.to(device) for item in (image, 1000 + torch.randn(size, 1, 3), torch.randn(size), option))


@pytest.mark.parametrize("slot", [EVERY_INPUT, EVERY_OUTPUT])
def test_settings_survive_json(slot):
    assert type(slot).model_validate(json.loads(slot.model_dump_json())) == slot == slot.revalidated()


def test_a_trace_learns_and_filters_like_eager_code(device):
    eager = EveryFilter().to(device)
    traced, state = copy.deepcopy(eager), {name: buffer.clone() for name, buffer in eager.named_buffers()}

    def step(state, batch):
        return torch.func.functional_call(traced, state, (*batch, True))

    graph = make_fx(step, tracing_mode="fake")(state, sample(4, device))
    for batch in (sample(4, device) for _ in range(3)):
        torch.testing.assert_close(graph(state, batch), eager(*batch, learn=True))
    torch.testing.assert_close(state, dict(eager.named_buffers()))


@pytest.mark.slow
def test_compiled_filters_learn_like_eager_ones():
    eager, compiled = EveryFilter(), torch.compile(EveryFilter(), fullgraph=True)
    for batch in (sample(4) for _ in range(3)):
        (image, *rest), (expected_image, *expected) = compiled(*batch, True), eager(*batch, True)
        torch.testing.assert_close(image, expected_image, rtol=0, atol=1)
        torch.testing.assert_close(rest, expected, rtol=1e-5, atol=1e-5)
    torch.testing.assert_close(list(compiled.buffers()), list(eager.buffers()))


@pytest.mark.slow
def test_onnx_export_takes_any_batch_size(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    module = EveryFilter().eval()
    module(*sample(4), learn=True)
    sizes = [{0: torch.export.Dim.DYNAMIC}] * 4
    torch.onnx.export(module, sample(4), tmp_path / "filters.onnx", dynamic_shapes=sizes, dynamo=True, verbose=False)
    session = runtime.InferenceSession(tmp_path / "filters.onnx", providers=["CPUExecutionProvider"])
    for batch in sample(1), sample(7):
        feed = {slot.name: item.numpy() for slot, item in zip(session.get_inputs(), batch, strict=True)}
        for result, expected in zip(session.run(None, feed), module(*batch), strict=True):
            # A pixel that lies halfway between two levels may round either way.
            np.testing.assert_allclose(result, expected.double(), atol=1 if result.dtype == np.uint8 else 1e-5)


def test_reward_and_action_filters_are_removed_by_name():
    inputs, outputs = cl.InputFilter(), cl.OutputFilter()
    for name in ("first", "second"):
        inputs.add_reward_filter(name, cl.RewardNormalizationFilter())
        outputs.add_action_filter(name, cl.BoxDiscretization(3))
    inputs.remove_reward_filter("first")
    outputs.remove_action_filter("second")
    assert [list(inputs.reward_filters), list(outputs.action_filters)] == [["second"], ["first"]]
    with pytest.raises(cl.InputError, match="Did you mean 'first'"):
        outputs.remove_action_filter("frist")
