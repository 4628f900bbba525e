"""Any module embeds observations, keeps its weights, modes and dtype, and is stored like the rest."""

import json
from collections import OrderedDict
from functools import partial

import numpy as np
import pytest
import torch
from harness import manager, shrunk, slow_but_for, trained, weights
from module_cases import MADE, SPACES, TinyResNet, TinyTransformer, embedding, mlp, modules_of, resnet, run_with
from safetensors import safe_open
from torch import nn

import coach_lite as cl
from coach_lite.networks.network import Mode, Pass
from coach_lite.storage.checkpoints import POLICY, CheckpointFolder

QUIET = {"eager": True, "quiet": True, "device": "cpu", "threads": 1}


def same(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def saved_weights(run):
    return CheckpointFolder(run).choose("last").weights()


def sizes(module):
    return sum(tensor.numel() for tensor in module.state_dict().values())


class Witness(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.shape, self.given = shape, None

    def forward(self, given):
        self.given = given
        rows = given.values() if isinstance(given, dict) else [given]
        return torch.cat([part.reshape(len(part), -1).float() for part in rows], 1)


def witness(kind, stacking=None, **settings):
    run = run_with("DQN", cl.ModuleEmbedderParameters(module=Witness, **settings), kind)
    if stacking:
        run.agent_params.input_filter = cl.InputFilter()
        run.agent_params.input_filter.add_observation_filter("observation", "stack", stacking)
    return modules_of(trained(run).agent.online, Witness)[0]


def test_images_arrive_scaled_in_their_own_shape_or_with_their_channels_first():
    plain, moved = witness("image"), witness("image", image_layout="channels_last")
    assert (plain.shape, moved.shape) == ((6, 6, 3), (3, 6, 6))
    assert plain.given.dtype == torch.float32 and 0.9 < plain.given.max() <= 1
    same(moved.given, plain.given.permute(0, 3, 1, 2))
    assert witness("image", input_rescaling=1).given.max() > 200
    assert witness("image", cl.ObservationStackingFilter(stack_size=2, stacking_axis=0)).shape == (2, 6, 6, 3)


def test_ids_arrive_as_integers_and_several_arrays_as_a_dict():
    assert witness("tokens").given.dtype == torch.int64
    assert witness("tokens", integer_input=False).given.dtype == torch.float32
    nested = witness("nested")
    assert nested.shape == {"ids": (3,), "kind": (), "on": (2,)}
    assert [rows.dtype for rows in nested.given.values()] == [torch.int64, torch.int64, torch.float32]


@pytest.mark.parametrize("agent", ["ClippedPPO", "PPO", "DQN"])
@pytest.mark.slow
def test_a_frozen_module_is_made_once_has_no_state_and_stays_the_same_to_the_bit(agent, replays):
    MADE.clear()
    said = []
    trainer = trained(run_with(agent, embedding(resnet), "image"), compiled=True, say=said.append)
    assert MADE == [(3, 6, 6)] and not [line for line in said if "slower" in line]
    for module in modules_of(trainer.agent, TinyResNet):
        same(module.state_dict(), resnet((3, 6, 6)).state_dict())
        assert module.training
    assert len({layer.weight.data_ptr() for layer in modules_of(trainer.agent, nn.Conv2d)}) == 2
    learning = sum(weight.numel() for weight in trainer.agent.online.parameters() if weight.requires_grad)
    assert sizes(trainer.learner) == 2 * learning + 2 * len(trainer.agent.networks)
    assert not any(target.pairs or target.copied for target in trainer.learner.targets)
    same(weights(trainer), weights(trained(run_with(agent, embedding(resnet), "image"))))


def test_towers_run_a_frozen_module_once_and_share_the_frozen_part_of_another():
    network = trained(run_with("ClippedPPO", embedding(resnet), "image", steps=0)).agent.networks["main"]
    calls = []
    modules_of(network, TinyResNet)[0].register_forward_hook(lambda *_: calls.append(1))
    forward = Pass({"observation": torch.zeros(2, 6, 6, 3)}, Mode.LEARN)
    for branch in network.branches:
        forward(branch)
    assert len(network.towers) == 2 and calls == [1]
    network = trained(run_with("ClippedPPO", embedding(resnet, top=True), "image")).agent.networks["main"]
    first, second = (tower.embedders[0].backbone.module for tower in network.towers)
    assert first[0].stem.weight is second[0].stem.weight and not torch.equal(first[2].weight, second[2].weight)


@pytest.mark.slow
def test_a_transformer_without_dropout_trains_under_ppo_and_one_with_it_is_named():
    start, end = (trained(run_with("ClippedPPO", embedding(TinyTransformer), "tokens", steps)) for steps in (0, 16))
    for before, after in zip(*(modules_of(run.agent, nn.Embedding) for run in (start, end)), strict=True):
        assert not torch.equal(before.weight, after.weight)
    with pytest.raises(cl.SettingError, match=r"Dropout layer at tower\.embedders\.0\.backbone\.module\.layer"):
        trained(run_with("ClippedPPO", embedding(TinyTransformer, dropout=0.1), "tokens"))
    with pytest.raises(cl.SettingError, match=r"BatchNorm2d layer.*eval\(\)"):
        trained(run_with("ClippedPPO", embedding(resnet, frozen=False), "image"))


def pinned(shape):
    return resnet(shape, frozen=False).to(memory_format=torch.channels_last).eval()


def test_batch_norm_in_eval_mode_trains_under_ppo_and_weights_stay_channels_last():
    embedder = cl.ModuleEmbedderParameters(module=pinned, image_layout="channels_last")
    module, start = modules_of(trained(run_with("ClippedPPO", embedder, "image")).agent, TinyResNet)[0], pinned((3,))
    same(module.block[1].running_var, start.block[1].running_var)
    assert not torch.equal(module.stem.weight, start.stem.weight)
    assert module.stem.weight.stride() == start.stem.weight.stride() and not module.training


def tied(shape):
    module = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 4))
    module[1].weight = module[0].weight
    module[2].bias.data = module[0].bias.data
    return module


def test_tied_weights_stay_tied(tmp_path):
    run_with("DQN", embedding(tied), "vector").improve(tmp_path / "run", **QUIET)
    saved = {name.partition("module.")[2]: w for name, w in saved_weights(tmp_path / "run").items() if "online" in name}
    same(saved["0.weight"], saved["1.weight"])
    same(saved["0.bias"], saved["2.bias"])


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
@pytest.mark.slow
def test_a_module_trains_saves_and_resumes_in_its_own_dtype(dtype, tmp_path):
    settings = run_with("DQN", embedding(mlp, dtype=dtype), "vector")

    def run(name, steps, **options):
        settings.override(steps=steps).improve(tmp_path / name, **QUIET, **options)
        return saved_weights(tmp_path / name)

    halfway, whole = run("parts", 16), run("whole", 32)
    for name in [name for name in whole if "module" in name]:
        assert whole[name].dtype == getattr(torch, dtype) and not torch.equal(whole[name], halfway[name])
    same(run("parts", 32, resume=True), whole)
    assert cl.load_policy(tmp_path / "whole", preset=settings).act(SPACES["vector"].sample()) in (0, 1)


class Thaw(cl.Callback):
    def __init__(self, changes):
        self.changes = changes

    def on_start(self, run):
        self.run = run

    def on_metrics(self, row):
        if row["steps"] in self.changes:
            modules_of(self.run.trainer.agent.online, TinyResNet)[0].requires_grad_(self.changes[row["steps"]])


@pytest.mark.parametrize("changes", slow_but_for([{8: True}], [{8: True}, {32: True}, {8: True, 16: False, 32: True}]))
def test_a_module_that_is_unfrozen_learns_and_its_run_resumes(changes, tmp_path, replays, capsys):
    def run(name, steps, **options):
        settings = run_with("DQN", embedding(resnet), "image", steps).override({"vis_params.steps_between_metrics": 8})
        settings.improve(tmp_path / name, callbacks=[Thaw(changes)], **QUIET | options)
        return saved_weights(tmp_path / name)

    whole, start = run("whole", 40), resnet((3,)).stem.weight
    online, target = (weight for name, weight in whole.items() if name.endswith("stem.weight"))
    assert not (torch.equal(online, start) or torch.equal(target, start) or torch.equal(online, target))
    run("parts", 24)
    same(run("parts", 40, resume=True, quiet=False), whole)
    assert "not exact" not in "".join(capsys.readouterr())
    same(run("compiled", 40, eager=False), whole)


def frozen_mlp(shape):
    return mlp(shape).requires_grad_(False)


class ThawAll(cl.Callback):
    def on_start(self, run):
        run.trainer.agent.online.requires_grad_(True)


@pytest.mark.slow
def test_a_module_that_an_actor_and_a_critic_share_is_unfrozen_and_resumed(tmp_path):
    def run(name, steps, **options):
        agent = shrunk(cl.TD3AgentParameters(), width=4, batch_size=4)
        for network in agent.network_wrappers.values():
            network.input_embedders_parameters["observation"] = embedding(frozen_mlp)
        manager(agent, "Pendulum-v1", steps, max_episode_steps=4).improve(tmp_path / name, **QUIET, **options)
        return saved_weights(tmp_path / name)

    whole = run("whole", 32, callbacks=[ThawAll()])
    halfway = run("parts", 16, callbacks=[ThawAll()])
    same(run("parts", 32, resume=True), whole)
    assert not any(torch.equal(whole[name], halfway[name]) for name in whole if "module.0.weight" in name)


def test_a_checkpoint_holds_a_frozen_module_once_and_starts_a_run_that_tunes_it(tmp_path):
    run_with("DQN", embedding(resnet), "image").improve(tmp_path / "first", **QUIET)
    names = safe_open(CheckpointFolder(tmp_path / "first").choose("last").file(POLICY), "pt").keys()
    assert sum(name.endswith(("stem.weight", "running_mean")) for name in names) == 2
    tuning = run_with("DQN", embedding(resnet, frozen=False), "image", steps=0)
    tuning.improve(tmp_path / "second", start_from=tmp_path / "first", **QUIET)
    first, second = (saved_weights(tmp_path / name) for name in ("first", "second"))
    same(*({name: weight for name, weight in saved.items() if "online" in name} for saved in (first, second)))


class Slower(cl.Callback):
    def on_start(self, run):
        self.run = run

    def on_metrics(self, row):
        self.run.set("main.learning_rate", 0.001)


def test_changing_a_setting_does_not_make_the_module_again(tmp_path):
    MADE.clear()
    run_with("ClippedPPO", embedding(resnet), "image").improve(tmp_path / "run", callbacks=[Slower()], **QUIET)
    assert len(MADE) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("embedder", "kind"),
    [
        (embedding(resnet), "image"),
        (embedding(TinyTransformer), "tokens"),
        (embedding(mlp, dtype="bfloat16"), "vector"),
    ],
)
def test_modules_are_exported(embedder, kind, tmp_path):
    pytest.importorskip("onnxruntime")
    settings = run_with("ClippedPPO", embedder, kind)
    settings.improve(tmp_path / "run", **QUIET)
    assert cl.export_onnx(tmp_path / "run", tmp_path / "policy.onnx", preset=settings)["largest_difference"] == 0


class Several(nn.Module):
    def __init__(self, shape, form):
        super().__init__()
        self.form = form

    def forward(self, rows):
        parts = OrderedDict(last_hidden_state=rows[:, :3], pooler_output=rows[:, :2])
        forms = {"pooled": parts, "unpooled": {"last_hidden_state": rows}, "tuple": tuple(parts.values())}
        return (forms | {"number": 3, "turned": rows.T})[self.form]


@pytest.mark.parametrize(
    ("form", "output", "size"), [("pooled", None, 2), ("pooled", "last_hidden_state", 3), ("tuple", 1, 2)]
)
def test_the_features_are_found_in_a_dict_or_a_tuple(form, output, size):
    embedder = cl.ModuleEmbedderParameters(module=partial(Several, form=form), output=output)
    network = trained(run_with("DQN", embedder, "vector")).agent.networks["main"]
    assert network.towers[0].merged_size == size


def no_module(shape):
    return torch.tanh


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"module": partial(Several, form="unpooled")}, r"output='last_hidden_state' \[4\]"),
        ({"module": partial(Several, form="tuple")}, r"output=0 \[3\] or output=1 \[2\]"),
        ({"module": partial(Several, form="number")}, "returns a int. Wrap it"),
        ({"module": partial(Several, form="turned")}, "the first axis must be the rows"),
        ({"module": Several}, "called with the shape, then the module_arguments"),
        ({"module": no_module}, "must return a torch.nn.Module"),
        ({"module": resnet}, r"fails on torch.float32 \[2, 4\]"),
        ({"module": lambda shape: nn.Tanh()}, "def make"),
        ({"module": nn.Tanh()}, "built already"),
        ({"module": mlp, "output": 0}, "output: has no effect"),
        ({"module": mlp, "dropout_rate": 0.5}, "dropout_rate: has no effect"),
        ({"module": mlp, "integer_input": True}, "integer_input: has no effect"),
        ({"module": mlp, "image_layout": "channels_last"}, "image_layout: has no effect"),
    ],
)
def test_mistakes_are_explained(settings, message):
    with pytest.raises(cl.SettingError, match=message):
        trained(run_with("DQN", cl.ModuleEmbedderParameters(**settings), "vector"))


class Own(cl.Layer):
    path = "OwnLayer"

    dtype: str = "float32"


class OwnLayer(nn.Linear):
    def __init__(self, params, shape):
        super().__init__(shape[-1], 2, dtype=getattr(torch, params.dtype))
        self.shape = shape


@pytest.mark.parametrize(
    ("settings", "shape"),
    [({}, (6, 6, 3)), ({"image_layout": "channels_last"}, (3, 6, 6)), ({"flatten_input": True}, (108,))],
)
def test_a_users_first_layer_gets_images_in_their_own_shape(settings, shape):
    trainer = trained(run_with("DQN", cl.InputEmbedderParameters(scheme=[Own("bfloat16")], **settings), "image"))
    layer = modules_of(trainer.agent, OwnLayer)[0]
    assert layer.shape == shape and layer.weight.dtype == torch.bfloat16


class OnVectors(cl.Layer):
    path = "OnVectorsLayer"


class OnVectorsLayer(nn.Linear):
    def __init__(self, params, shape):
        super().__init__(shape[0], 2)


def test_a_layer_that_needs_a_vector_is_told_how_to_get_one():
    with pytest.raises(cl.SettingError, match="set flatten_input=True"):
        trained(run_with("DQN", cl.InputEmbedderParameters(scheme=[OnVectors()]), "image"))


@pytest.mark.parametrize("kind", ["image", "vector"])
def test_a_run_from_when_users_layers_got_vectors_loads_and_resumes(kind, tmp_path):
    embedder = cl.InputEmbedderParameters(scheme=[Own()], flatten_input=kind == "image")
    run_with("DQN", embedder, kind).improve(tmp_path, **QUIET)
    tree, facts = (json.loads((tmp_path / name).read_text()) for name in ("parameters.json", "run.json"))
    del tree["agent_params"]["network_wrappers"]["main"]["input_embedders_parameters"]["observation"]["flatten_input"]
    (tmp_path / "parameters.json").write_text(json.dumps(tree))
    (tmp_path / "run.json").write_text(json.dumps(facts | {"format": 1}))
    assert cl.load_policy(tmp_path).act(np.zeros_like(SPACES[kind].sample())) in (0, 1)
    run_with("DQN", embedder, kind, steps=24).improve(tmp_path, resume=True, **QUIET)
