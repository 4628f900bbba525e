import copy

import pytest
import torch
from harness import manager, shrunk, trained

import coach_lite as cl
from coach_lite.networks.network import Mode, Pass
from coach_lite.networks.optimizers import make_optimizer
from coach_lite.networks.targets import TargetUpdate

OBSERVATION = {"observation": torch.linspace(-1, 1, 20).view(5, 4)}


def network(*heads, observations=None, **settings):
    torch.manual_seed(0)
    context = cl.HeadContext(0, observations or {"observation": cl.Leaf.box([4])}, cl.ActionSpace(choices=(3,)), 3)
    return cl.NetworkParameters(heads_parameters=list(heads or [cl.QHeadParameters()]), **settings).build(context)


def count(module):
    return sum(weight.numel() for weight in module.parameters())


def gradients(net):
    branch = net.branches[0]
    predictions = [atoms.select(torch.zeros(5).long()) for atoms in Pass(OBSERVATION, Mode.LEARN)(branch)]
    loss = branch.loss(predictions, [cl.Atoms.scalar(torch.ones(5))] * len(predictions)).mean()
    trunk, head = torch.autograd.grad(loss, [next(net.towers.parameters()), next(branch.parameters())])
    return loss.detach(), trunk, head


@pytest.mark.parametrize(
    ("scheme", "widths"), [("Empty", []), ("Shallow", [64]), ("Medium", [512]), ("Deep", [128, 128, 128])]
)
def test_middleware_schemes(scheme, widths):
    net = network(middleware_parameters=cl.FCMiddlewareParameters(scheme=scheme))
    sizes = [4, 256, *widths, 3]
    assert count(net) == sum((a + 1) * b for a, b in zip(sizes, sizes[1:], strict=False))  # noqa: RUF007


def test_a_tower_computes_what_its_settings_say():
    embedder = cl.InputEmbedderParameters(
        scheme=[cl.Dense(6)],
        activation_function="leaky_relu",
        input_rescaling=2,
        input_offset=0.1,
        input_clipping=(-0.3, 1),
    )
    middleware = cl.FCMiddlewareParameters(scheme=[cl.Dense(5)], activation_function="tanh")
    net = network(input_embedders_parameters={"observation": embedder}, middleware_parameters=middleware)
    w1, b1, w2, b2, w3, b3 = net.parameters()
    x = (OBSERVATION["observation"] / 2 - 0.1).clamp(-0.3, 1) @ w1.T + b1
    expected = (torch.maximum(x, 0.2 * x) @ w2.T + b2).tanh() @ w3.T + b3
    torch.testing.assert_close(Pass(OBSERVATION)(net.branches[0])[0].mean(), expected)


def test_the_gradient_factor_scales_only_the_trunk_and_the_loss_weight_scales_all():
    plain = gradients(network())
    rescaled = gradients(network(cl.QHeadParameters(rescale_gradient_from_head_by_factor=0.25)))
    weighted = gradients(network(cl.QHeadParameters(loss_weight=3)))
    torch.testing.assert_close(rescaled, (plain[0], plain[1] / 4, plain[2]))
    torch.testing.assert_close(weighted, tuple(3 * item for item in plain))


def test_each_stream_and_copy_is_independent_and_their_losses_add():
    net = network(
        cl.QHeadParameters(num_output_head_copies=3), middleware_parameters=cl.FCMiddlewareParameters(num_streams=2)
    )
    values = [atoms.mean()[:, 0] for atoms in Pass(OBSERVATION)(net.branches[0])]
    assert len({float(value[0].detach()) for value in values}) == 6
    assert count(net) == 5 * 256 + 2 * 257 * 512 + 6 * 513 * 3
    torch.testing.assert_close(gradients(net)[0], sum((value - 1).square().mean() for value in values).detach())


def test_separate_towers_and_the_sum_merger():
    heads = cl.QHeadParameters(), cl.QHeadParameters()
    assert count(network(*heads, use_separate_networks_per_head=True)) == 2 * count(network())
    two = {"a": cl.Leaf.box([4]), "b": cl.Leaf.box([2])}
    embedders = {key: cl.InputEmbedderParameters() for key in two}
    sizes = [
        network(observations=two, input_embedders_parameters=embedders, embedding_merger_type=merger)
        .towers[0]
        .merged_size
        for merger in ("Concat", "Sum")
    ]
    assert sizes == [512, 256]


def test_initialisers():
    def output(**settings):
        return network(cl.QHeadParameters(**settings)).branches[0].head.values[0]

    rows = output(initializer="normalized_columns", output_gain=0.01, output_bias_initializer=2)
    torch.testing.assert_close(rows.weight.norm(dim=1), torch.full([3], 0.01))
    assert rows.bias.tolist() == [2, 2, 2]
    orthogonal = output(initializer="orthogonal").weight
    torch.testing.assert_close(orthogonal @ orthogonal.T, torch.eye(3))
    assert 0.99 < output().weight.abs().max() / (6 / (512 + 3)) ** 0.5 <= 1


@pytest.mark.parametrize(
    ("setting", "random_in"),
    [({"dropout_rate": 0.5}, [Mode.LEARN]), ({"dense_layer": cl.NoisyNetDense}, [Mode.LEARN, Mode.ACT])],
)
def test_random_layers_follow_the_mode(setting, random_in):
    branch = network(middleware_parameters=cl.FCMiddlewareParameters(**setting)).branches[0]
    varies = [mode for mode in Mode if not torch.equal(*(Pass(OBSERVATION, mode)(branch)[0].mean() for _ in range(2)))]
    assert varies == random_in


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"heads": [cl.QHeadParameters(activation_function="tanh")]}, "activation_function: has no effect"),
        (
            {"middleware_parameters": cl.FCMiddlewareParameters(scheme="Empty", dropout_rate=0.1)},
            "dropout_rate: has no",
        ),
        ({"embedding_merger_type": "Sum"}, "only one embedder"),
        ({"input_embedders_parameters": {"camera": cl.InputEmbedderParameters()}}, "no observation 'camera'"),
        ({"middleware_parameters": cl.FCMiddlewareParameters(scheme=[cl.Conv2d(4, 3)])}, "needs an image"),
    ],
)
def test_settings_that_cannot_take_effect_are_refused(settings, message):
    with pytest.raises(cl.SettingError, match=message):
        network(*settings.get("heads", []), **{key: value for key, value in settings.items() if key != "heads"})


def clip_each(weights, limit):
    for weight in weights:
        torch.nn.utils.clip_grad_norm_([weight], limit)


@pytest.mark.parametrize("kind", ["Adam", "RAdam", "RMSProp"])
@pytest.mark.parametrize(
    ("method", "clip"),
    [
        ("ClipByGlobalNorm", torch.nn.utils.clip_grad_norm_),
        ("ClipByNorm", clip_each),
        ("ClipByValue", torch.nn.utils.clip_grad_value_),
    ],
)
def test_optimisers_match_torch(kind, method, clip):
    ours = torch.nn.Sequential(torch.nn.Linear(3, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
    theirs = copy.deepcopy(ours)
    params = cl.NetworkParameters(
        optimizer_type=kind,
        learning_rate=0.01,
        clip_gradients=0.1,
        gradients_clipping_method=method,
        l2_regularization=0.1,
    )
    optimizer = make_optimizer(params, ours)
    reference = {
        "Adam": torch.optim.Adam(theirs.parameters(), 0.01, (0.9, 0.99), 1e-4),
        "RAdam": torch.optim.RAdam(theirs.parameters(), 0.01, (0.9, 0.99), 1e-4),
        "RMSProp": torch.optim.RMSprop(theirs.parameters(), 0.01, 0.9, 1e-4),
    }[kind]
    for x in torch.randn(20, 8, 3):
        optimizer.step(torch.autograd.grad((ours(x) - 1).square().mean(), optimizer.trainable))
        reference.zero_grad()
        ((theirs(x) - 1).square().mean() + sum(0.05 * w.square().sum() for w in theirs.parameters())).backward()
        clip(list(theirs.parameters()), 0.1)
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-3, atol=1e-5)


def test_a_target_moves_by_the_rate_and_copies_batch_statistics():
    online = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    target = copy.deepcopy(online)
    optimizer = make_optimizer(cl.NetworkParameters(), online)
    move = TargetUpdate(online, optimizer, target)
    online(torch.randn(9, 2))
    optimizer.flat += 4
    move(torch.tensor(0.25))
    torch.testing.assert_close(target[0].weight, online[0].weight - 3)
    assert torch.equal(target[1].running_mean, online[1].running_mean) and online[1].running_mean.any()


def test_calling_a_head_or_a_pass_wrongly_says_what_to_write():
    agent = trained(manager(shrunk(cl.DQNAgentParameters()), steps=0)).agent
    for mistake in (lambda: agent.q({"observation": torch.zeros(1, 4)}), lambda: cl.Pass(torch.zeros(1, 4))):
        with pytest.raises(cl.InputError, match=r"Write cl\.Pass\(batch\.observation\)\(head\)"):
            mistake()
