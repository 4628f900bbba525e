"""Agents that users write from public names, and that the built-in ones have no other means than those."""

import ast
import math
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from agents.users_agents import CrossParameters, ImplicitParameters, NoveltyParameters, network, variant
from harness import manager, shrunk, trained, weights

import coach_lite as cl
from coach_lite.loop.trainer import Trainer
from coach_lite.testing import check_agent

PACKAGE = Path(cl.__file__).parent
API = {"__init__", "base", "composition", "plan", "rules", "settings", "unread_settings"}
BUILT_IN = [file for file in sorted((PACKAGE / "agents").glob("*.py")) if file.stem not in API]


def nodes(file, kind):
    return [node for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, kind)]


@pytest.mark.parametrize("file", BUILT_IN, ids=lambda file: file.stem)
def test_a_built_in_agent_uses_only_public_names(file):
    imported = [alias.name for node in nodes(file, ast.ImportFrom) if node.level for alias in node.names]
    assert [name for name in imported if name not in cl.__all__] == []
    own = {node.name for node in nodes(file, ast.FunctionDef)}
    touched = {node.attr for node in nodes(file, ast.Attribute) if node.attr.startswith("_")}
    assert touched - own - {"_replace", "__init__", "__name__"} == set()  # _replace is a named tuple's public method


def test_no_other_layer_knows_a_kind_of_agent():
    for file in PACKAGE.rglob("*.py"):
        if file.parent.name not in ("agents", "sb3"):  # an importer chooses an agent, as a preset does
            modules = [node.module or "" for node in nodes(file, ast.ImportFrom)]
            assert {name.partition("agents.")[2] for name in modules} <= {"", "base", "plan", "settings"}, file
            calls = [call for call in nodes(file, ast.Call) if ast.unparse(call.func) in ("isinstance", "issubclass")]
            kinds = {kind for call in calls for kind in ast.unparse(call.args[1]).split(" | ")}
            kinds.discard("AgentParameters")  # the base of every kind
            kinds -= {"SingleAgentParameters", "MultiAgentParameters"}  # kinds of run
            assert [kind for kind in kinds if "Agent" in kind] == [], file


@pytest.mark.parametrize(
    ("agent", "level"),
    [
        pytest.param(ImplicitParameters(), "Pendulum-v1", id="iql", marks=pytest.mark.slow),
        pytest.param(NoveltyParameters(), None, id="rnd", marks=pytest.mark.slow),
        pytest.param(CrossParameters(), None, id="crossq"),
        pytest.param(variant(), None, id="plain"),
    ],
)
def test_a_users_agent_trains_resumes_and_stays_on_the_fast_path(agent, level, replays):
    check_agent(agent, level)
    assert {"act", "observe", "update"} <= set(replays)


def test_three_objectives_learn_from_logged_data_and_only_the_critics_have_a_target():
    agent = ImplicitParameters()
    agent.memory.load_memory_from_file_path = cl.ScriptedDataset(policy=None, steps=64)
    run = cl.BatchRLGraphManager(agent_params=agent, env_params=cl.GymVectorEnvironment(level="Pendulum-v1"))
    trainer = trained(run.override(steps=5))
    assert [objective.networks for objective in trainer.plan.objectives] == [("v",), ("q",), ("policy",)]
    assert trainer.plan.targets.networks == ("q",) and trainer.counters.updates == 5
    assert {"loss/expectile", "loss/v", "loss/policy"} <= trainer.metrics().keys()


def test_an_agent_without_targets_has_no_copies_and_refuses_their_settings():
    agent = CrossParameters()
    trainer = trained(manager(agent, "Pendulum-v1", steps=12, heatup=8))
    assert trainer.plan.targets is None and not [name for name in trainer.policy.state_dict() if "targets" in name]
    assert trainer.agent.critic.tower.streams[0].layers[1].num_batches_tracked == trainer.counters.updates == 12
    agent.algorithm.rate_for_copying_weights_to_target = 0.1
    with pytest.raises(cl.SettingError, match=r"rate_for_copying_weights_to_target.*no target network"):
        Trainer(manager(agent, "Pendulum-v1"))


def test_novelty_falls_while_its_random_network_and_the_reward_stay_as_they_are():
    before, after = (trained(manager(NoveltyParameters(), steps=steps)) for steps in (16, 320))
    torch.testing.assert_close(
        *(run.agent.networks["constant"].state_dict() for run in (before, after)), rtol=0, atol=0
    )
    assert after.agent.critic.name == "v" and after.agent.novelty_critic.name == "novelty_value"
    rollout = after.memory.everything()
    assert after.agent.error(rollout).mean() < before.agent.error(rollout).mean() / 2
    assert (rollout.reward == 1).all() and (rollout.extras["bonus"] > 0).all()


class Count(gymnasium.Env):
    """Counts from 0 to 3, where it ends. Each step pays 10."""

    observation_space, action_space = gymnasium.spaces.Box(0, 3, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.count += 1
        return np.full(1, self.count, np.float32), 10.0, self.count == 3, False, {}


@pytest.mark.parametrize("joins", [True, False])
def test_a_bonus_sees_the_whole_step(joins):
    def bonus(self, step):
        before, after = step.observation["observation"][:, 0], step.next_observation["observation"][:, 0]
        return 1000 * before + 100 * after + step.reward + step.done + step.choice / 2

    memory = trained(manager(variant(bonus=bonus, bonus_joins_reward=joins), Count, steps=4, num_envs=1)).memory
    steps = memory.batch(torch.arange(4)[None], torch.zeros(4, dtype=torch.long))
    expected = torch.tensor([110.0, 1210, 2311, 110]) + steps.choice / 2
    assert torch.equal(steps.extras["bonus"], expected) and torch.equal(steps.reward, 10 + joins * expected)


def test_networks_may_have_different_numbers_of_outputs():
    def build(self, params, context):
        cl.Agent.__init__(self, params, context, outputs={"main": 2})
        self.q, self.v = self.claim(cl.ValueHead), self.claim(name="state")

    agent = variant(__init__=build)
    agent.network_wrappers["v"] = network(cl.VHeadParameters(name="state"))
    built = agent.build(cl.AgentContext({"observation": cl.Leaf.box([4])}, manager(agent).spaces().actions, 1))
    forward = cl.Pass({"observation": torch.zeros(1, 4)})
    assert [forward(head)[0].mean().shape for head in (built.q, built.v)] == [(1, 2), (1, 1)]


def munchausen(level="CartPole-v1", steps=32):
    return manager(shrunk(cl.load_preset("munchausen_dqn").agent_params), level, steps=steps, heatup=16)


@pytest.mark.parametrize(("choice", "mask"), [(0, None), (1, None), (0, [True, False])])
def test_munchausens_target_against_plain_arithmetic(choice, mask):
    run = munchausen()
    run.agent_params.algorithm.temperature = 0.5
    with Trainer(run) as trainer:
        output = trainer.agent.target_q.head.values[0]
    output.weight.zero_(), output.bias.copy_(torch.tensor([1.0, 3.0]))
    observation = {"observation": torch.zeros(1, 4)} | ({cl.MASK: torch.tensor([mask])} if mask else {})
    columns = torch.tensor([[float(choice)]]), torch.tensor([2.0]), observation, torch.tensor([0.9])
    (target,) = trainer.agent.backups(cl.Batch(observation, *columns, done=None, time=None, env=None))
    total = math.exp(2) + (0 if mask else math.exp(6))
    log_prob = math.log(math.exp([2, 6][choice]) / total)
    assert target.mean().item() == pytest.approx(2 + 0.9 * max(0.5 * log_prob, -1) + 0.9 * 0.5 * math.log(total))


@pytest.mark.slow
def test_munchausen_resumes_and_stays_on_the_fast_path(replays):
    check_agent(cl.load_preset("munchausen_dqn").agent_params)
    trainer = trained(munchausen(), compiled=True)
    assert torch.equal(weights(trainer), weights(trained(munchausen()))) and not trainer.learner.has_users_hooks


@pytest.mark.slow
@pytest.mark.exhaustive
def test_munchausen_compiles():
    check_agent(cl.load_preset("munchausen_dqn").agent_params)


@pytest.mark.slow
def test_munchausen_exports(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    cl.load_preset("munchausen_dqn").override(steps=1200).improve(tmp_path / "run", eager=True, quiet=True)
    cl.export_onnx(tmp_path / "run", tmp_path / "policy.onnx", preset="munchausen_dqn")
    observations = np.random.default_rng(0).normal(size=(64, 4)).astype(np.float32)
    (actions,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"observation": observations})
    assert (
        actions.ravel().tolist() == cl.load_policy(tmp_path / "run", preset="munchausen_dqn").act(observations).tolist()
    )


def test_the_guide_shows_the_presets_own_code():
    guide = (Path(__file__).parents[2] / "docs" / "own_agent.md").read_text()
    preset = (Path(__file__).parents[2] / "presets" / "munchausen_dqn.py").read_text()
    classes = [
        ast.get_source_segment(preset, node) for node in ast.parse(preset).body if isinstance(node, ast.ClassDef)
    ]
    assert len(classes) == 3 and [source for source in classes if source not in guide] == []
