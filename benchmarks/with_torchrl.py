"""PPO and SAC in TorchRL, with the policy and the whole update under torch.compile."""

import torch
from tensordict.nn import AddStateIndependentNormalScale, NormalParamExtractor, TensorDictModule
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, ReplayBuffer
from torchrl.envs import DoubleToFloat, ExplorationType, GymEnv, SerialEnv, TransformedEnv
from torchrl.modules import MLP, IndependentNormal, ProbabilisticActor, TanhNormal, ValueOperator
from torchrl.objectives import ClipPPOLoss, SACLoss, SoftUpdate
from torchrl.objectives.value import GAE


def make_actor(layers, distribution):
    return ProbabilisticActor(
        TensorDictModule(torch.nn.Sequential(*layers), ["observation"], ["loc", "scale"]),
        ["loc", "scale"],
        distribution_class=distribution,
        return_log_prob=True,
        default_interaction_type=ExplorationType.RANDOM,
    )


def make_update(loss, after_backward):
    optimizer = torch.optim.Adam(loss.parameters(), torch.tensor(3e-4))

    @torch.compile
    def update(batch):
        optimizer.zero_grad()
        losses = loss(batch)
        sum(value for name, value in losses.items() if name.startswith("loss_")).backward()
        after_backward()
        optimizer.step()

    return update


def ppo(work, inputs, outputs, device):
    layers = [MLP(inputs, outputs, num_cells=work.hidden), AddStateIndependentNormalScale(outputs)]
    actor = make_actor(layers, IndependentNormal).to(device)
    critic = ValueOperator(MLP(inputs, 1, num_cells=work.hidden)).to(device)
    advantages = GAE(gamma=0.99, lmbda=0.95, value_network=critic, device=device)
    loss = ClipPPOLoss(actor, critic, entropy_bonus=False, normalize_advantage=True, loss_critic_type="l2")
    weights = list(loss.parameters())
    update = make_update(loss, lambda: torch.nn.utils.clip_grad_norm_(weights, 0.5))

    def learn(rollout, steps):
        with torch.no_grad():
            rollout = advantages(rollout).reshape(-1).exclude("next", "collector")
        for _ in range(work.epochs):
            for rows in torch.randperm(work.rollout, device=device).split(work.batch_size):
                update(rollout[rows])

    return actor, learn


def sac(work, inputs, outputs, device):
    sizes = {"num_cells": work.hidden, "activation_class": torch.nn.ReLU}
    actor = make_actor([MLP(inputs, 2 * outputs, **sizes), NormalParamExtractor()], TanhNormal).to(device)
    critic = ValueOperator(MLP(inputs + outputs, 1, **sizes), ["observation", "action"]).to(device)
    loss = SACLoss(actor, critic, target_entropy=-outputs, loss_function="l2")
    loss.make_value_estimator(gamma=0.99)
    targets, update = SoftUpdate(loss, tau=0.005), make_update(loss, lambda: None)
    replay = ReplayBuffer(storage=LazyTensorStorage(work.replay_size, device=device), batch_size=work.batch_size)

    def learn(transitions, steps):
        replay.extend(transitions.reshape(-1))
        if steps > work.heatup:
            update(replay.sample())
            targets.step()

    return actor, learn


def train(work, clock, device, threads):
    torch.set_num_threads(threads)
    bare = SerialEnv(work.num_envs, lambda: GymEnv(work.level)) if work.num_envs > 1 else GymEnv(work.level)
    env = TransformedEnv(bare, DoubleToFloat())
    sizes = env.observation_spec["observation"].shape[-1], env.action_spec.shape[-1]
    actor, learn = (ppo if work.rollout else sac)(work, *sizes, device)
    size = work.rollout or 1
    collector = Collector(env, actor, frames_per_batch=size, policy_device=device, compile_policy=True)
    for number, collected in enumerate(collector, 1):
        learn(collected.to(device), number * size)
        if clock.reached(number * size, updated=number * size > work.heatup):
            break
