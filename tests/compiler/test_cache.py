import pytest
import torch
from harness import compiled_step, trained, weights

import coach_lite as cl
from coach_lite.compiler.cpu import cache
from coach_lite.compiler.cpu.toolchain import Toolchain
from coach_lite.compiler.fast_path import FastPath
from coach_lite.runs.presets import find_preset


@pytest.mark.slow
def test_the_cache_is_keyed_on_the_program_and_changes_no_result(tmp_path, monkeypatch):
    monkeypatch.setenv("COACH_LITE_CACHE", str(tmp_path / "cache"))
    source, preset = find_preset("custom_head").read_text(), tmp_path / "edited.py"

    def run(seed=0, rate=1e-3):
        said = []
        manager = cl.load_preset(preset).override(
            {"agent_params.network_wrappers.main.learning_rate": rate}, steps=1024
        )
        result = weights(trained(manager, seed, compiled=True, say=said.append))
        assert not [line for line in said if "slower" in line]
        return result, bool(said)

    preset.write_text(source)
    (cold, compiled_cold), (warm, compiled_warm) = run(), run()
    assert compiled_cold and not compiled_warm and torch.equal(cold, warm)
    for other, compiled in (run(seed=1), run(rate=2e-3)):
        assert not compiled and not torch.equal(other, cold)
    preset.write_text(source.replace("(taken - change)", "(taken + change)"))
    edited, compiled = run()
    assert compiled and not torch.equal(edited, cold)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_each_way_of_multiplying_matrices_is_right_and_a_damaged_library_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("COACH_LITE_CACHE", str(tmp_path))
    layers = torch.nn.Sequential(*(torch.nn.Linear(a, b) for a, b in [(7, 200), (200, 130), (130, 140), (140, 1)]))
    x, weights = torch.randn(96, 7), list(layers.parameters())
    result = torch.zeros(sum(weight.numel() for weight in weights))

    def step():
        hidden = layers[2](layers[1](layers[0](x)) + layers[1](layers[0](x).relu())).tanh()
        loss = layers[3](hidden).square().mean() + (hidden[:, :120] @ weights[2][:120, :190].detach()).sin().mean()
        result.copy_(torch.cat([gradient.flatten() for gradient in torch.autograd.grad(loss, weights)]))

    step()
    expected = result.clone()
    for _ in range(2):
        result.zero_()
        compiled = compiled_step(step)
        compiled()
        torch.testing.assert_close(result, expected, rtol=1e-3, atol=1e-5)
        del compiled
        (library,) = tmp_path.glob("*/step.so")
        half = library.read_bytes()[:5000]
        library.unlink()
        library.write_bytes(half)


@pytest.mark.slow
def test_a_cache_that_cannot_be_written_is_replaced_by_a_temporary_one(tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setenv("COACH_LITE_CACHE", str(tmp_path / "file" / "cache"))
    value = torch.zeros(3)
    compiled_step(lambda: value.add_(2))()
    assert value.tolist() == [2, 2, 2] and "cannot be written" in capsys.readouterr().out


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """A builder that fails at once, and prints the last of these outputs. Each build repeats that one."""
    outputs = []
    monkeypatch.setenv("COACH_LITE_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "find_toolchain", lambda: Toolchain("c++", (), "", True, "one"))
    monkeypatch.setattr(cache, "_run_builder", lambda *_: outputs.append(outputs[-1]) or outputs[-1])
    return outputs


def messages_of_a_run():
    value, said = torch.zeros(3), []
    steps = {"count": lambda: value.add_(2)}
    fast_path = FastPath([steps], torch.device("cpu"), lambda: 0)
    fast_path.compile(said.append)
    steps["count"]()
    assert value.tolist() == [2, 2, 2] and fast_path.execution == "replayed"
    return said


def test_a_failed_build_is_tried_again_only_when_its_log_is_deleted_or_the_toolchain_changes(builds, monkeypatch):
    builds.append("compilation terminated.")
    (_, failure), (repeated,) = messages_of_a_run(), messages_of_a_run()
    (log,) = cache.cache_directory().glob("*.log")
    assert failure == repeated and f"See {log}, and delete that file" in failure
    assert log.read_text() == "compilation terminated." and len(builds) == 2
    log.unlink()
    messages_of_a_run()
    assert len(builds) == 3
    monkeypatch.setattr(cache, "find_toolchain", lambda: Toolchain("c++", (), "", True, "other"))
    messages_of_a_run()
    assert len(builds) == 4


@pytest.mark.parametrize(
    "output",
    [
        "g++: fatal error: Killed signal terminated program cc1plus",
        "fatal error: error writing to step.o: No space left on device",
        "concurrent.futures.process.BrokenProcessPool: A process in the process pool was terminated abruptly",
        "The builder was killed (Killed).",
    ],
)
def test_a_build_that_met_passing_trouble_is_tried_again(builds, output):
    builds.append(output)
    assert all("The next run tries again" in messages_of_a_run()[-1] for _ in range(2)) and len(builds) == 3
