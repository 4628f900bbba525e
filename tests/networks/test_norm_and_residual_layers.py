"""Layer norm and residual blocks give known answers, and fit any scheme."""

import numpy as np
import pytest
import torch
from harness import trained
from module_cases import run_with
from torch import nn

import coach_lite as cl
from coach_lite.networks.stacks import Stack, StackParameters


def stack(shape, *layers, **settings):
    return Stack(StackParameters(**settings), layers, shape)


def test_layer_norm_standardises_a_row_and_the_channels_at_each_place_of_an_image():
    found = stack((3,), cl.LayerNorm(1 / 3))(torch.tensor([[1.0, 2.0, 3.0]]))  # the variance is 2/3
    torch.testing.assert_close(found, torch.tensor([[-1.0, 0.0, 1.0]]))
    images = np.random.default_rng(0).normal(size=(2, 3, 4, 5)).astype(np.float32)
    expected = (images - images.mean(1, keepdims=True)) / np.sqrt(images.var(1, keepdims=True) + 1e-5)
    found = stack((3, 4, 5), cl.LayerNorm())(torch.from_numpy(images))
    np.testing.assert_allclose(found.detach(), expected.reshape(2, -1), atol=1e-4)


def test_layer_norm_comes_between_a_layer_and_its_activation():
    layers = stack((3,), cl.LayerNorm(), cl.Dense(4), cl.LayerNorm(), cl.ResidualBlock(), cl.LayerNorm(), cl.Dense(2))
    kinds = [type(layer).__name__.removesuffix("Layer") for layer in layers]
    assert kinds == ["LayerNorm", "Dense", "LayerNorm", "ReLU", "Residual", "LayerNorm", "Dense", "ReLU"]


def test_the_layer_norm_setting_adds_one_to_each_layer_that_lacks_it():
    layers = stack((1, 4, 4), cl.Conv2d(2, 3), cl.Flatten(), cl.Dense(4), cl.LayerNorm(), cl.Dense(2), layer_norm=True)
    kinds = " ".join(type(layer).__name__.removesuffix("Layer") for layer in layers)
    assert kinds == "Convolution LayerNorm ReLU Flatten Dense LayerNorm ReLU Dense LayerNorm ReLU"
    with pytest.raises(cl.SettingError, match="layer_norm: has no effect"):
        stack((3,), cl.ResidualBlock(), layer_norm=True)


@pytest.mark.parametrize(("layer_norm", "expected"), [(True, [5.0, 10.0]), (False, [11.0, 22.0])])
def test_a_dense_block_adds_its_layers_output(layer_norm, expected):
    layers = stack((2,), cl.ResidualBlock(1, layer_norm))
    layers[0].first.weight.data = torch.tensor([[-1.0, 1.0]])  # 1 and 6 are normalised to -1 and 1
    layers[0].second.weight.data = torch.tensor([[2.0], [2.0 if layer_norm else 3.2]])
    found = layers(torch.tensor([[1.0, 6.0], [6.0, 1.0]]))
    torch.testing.assert_close(found, torch.tensor([expected, [6.0, 1.0]]))  # the ReLU silences the second row


def test_a_block_on_an_image_uses_padded_convolutions():
    layers = stack((1, 2, 3), cl.ResidualBlock(layer_norm=False))
    for convolution in (layers[0].first, layers[0].second):
        nn.init.ones_(convolution.weight)
    assert layers(torch.ones(1, 1, 2, 3)).tolist() == [[21, 29, 21] * 2]  # the first gives 4, 6, 4 in each row


def test_a_block_takes_the_settings_of_its_scheme():
    block = stack((4,), cl.ResidualBlock(), activation_function="tanh", dense_layer=cl.NoisyNetDense)[0]
    assert isinstance(block.between[0], nn.Tanh) and block.first.noisy and block.second.noisy
    with pytest.raises(cl.SettingError, match="Flatten"):
        stack((4, 2), cl.ResidualBlock())


@pytest.mark.parametrize("agent", ["ClippedPPO", "DQN"])
def test_they_train_in_embedders_middlewares_and_heads(agent, replays):
    def run(steps):
        embedder = cl.InputEmbedderParameters(
            scheme=[cl.Conv2d(4, 3, 2, padding=1), cl.LayerNorm(), cl.ResidualBlock()]
        )
        settings = run_with(agent, embedder, "image", steps)
        network = settings.agent_params.network_wrappers["main"]
        network.middleware_parameters.scheme = [cl.Dense(8), cl.ResidualBlock(16), cl.LayerNorm()]
        network.heads_parameters[0].scheme = [cl.ResidualBlock()]
        network.heads_parameters[0].initializer = "normalized_columns"
        return trained(settings, compiled=True).agent.online.parameters()

    assert not any(map(torch.equal, run(0), run(16)))
