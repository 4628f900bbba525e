"""MAPPO on two of MPE's tasks, in coach_lite and in TorchRL, beside the speed of the environment alone.

    python benchmarks/multi_agent.py TASK LIBRARY [--steps N] [--seed N]

Each runs in one process on one thread, and speeds count its processor time. TorchRL gets the settings of the preset,
but no normalisation of observations, and both policies are scored on the same 200 games.
"""

import argparse
import importlib
import time

import numpy as np
import torch

import coach_lite as cl
from coach_lite.acting.trained_policy import TrainedPolicy
from coach_lite.loop.trainer import Trainer

PRESETS = {"simple_spread": "mappo", "simple_speaker_listener": "mappo_speaker_listener"}
FRAMES, MINIBATCHES, EPOCHS, COPIES = 800, 8, 8, 16


def make(task):
    return importlib.import_module(f"mpe2.{task}_v4").parallel_env()


def environment(task, steps, seed):
    env, steps = make(task), min(steps, 10_000)
    choices = {agent: np.random.randint(env.action_space(agent).n, size=steps) for agent in env.possible_agents}
    env.reset(seed=seed)
    began = time.process_time()
    for step in range(steps):
        env.step({agent: choices[agent][step] for agent in env.agents})
        if not env.agents:
            env.reset()
    speed = steps / (time.process_time() - began)
    return speed, lambda seen: {agent: env.action_space(agent).sample() for agent in seen}


def coach_lite(task, steps, seed):
    with Trainer(cl.load_preset(PRESETS[task]).override({"num_workers": 0}, steps=steps), seed, "cpu", 1) as trainer:
        trainer.compile()
        trainer.begin()
        began = time.process_time()
        with trainer.streams:
            while not trainer.finished:
                trainer.step()
        speed = steps / (time.process_time() - began)
    policies = {agent: TrainedPolicy(trainer.acting_policy(agent)) for agent in make(task).possible_agents}
    return speed, lambda seen: {agent: policies[agent].act(seen[agent]) for agent in seen}


def torchrl(task, steps, seed):
    from tensordict.nn import TensorDictSequential
    from torchrl.collectors import Collector
    from torchrl.envs import PettingZooWrapper, SerialEnv

    torch.manual_seed(seed)
    groups = PettingZooWrapper(make(task)).group_map
    envs = SerialEnv(COPIES, lambda: PettingZooWrapper(make(task), return_state=True, categorical_actions=True))
    envs.set_seed(seed)
    learners = {group: TorchRLGroup(envs, group, len(agents)) for group, agents in groups.items()}
    actors = TensorDictSequential(*(learner.actor for learner in learners.values()))
    collector = Collector(envs, actors, frames_per_batch=FRAMES, total_frames=steps)
    began = time.process_time()
    for number, rollout in enumerate(collector):
        for learner in learners.values():
            learner.learn(rollout, share_left=1 - number * FRAMES / steps)
    speed = steps / (time.process_time() - began)

    def act(seen):
        actions = {}
        for group, agents in groups.items():
            logits = learners[group].network(torch.tensor(np.stack([seen[agent] for agent in agents])))
            actions |= dict(zip(agents, logits.argmax(-1).tolist(), strict=True))
        return actions

    return speed, act


class TorchRLGroup:
    """The agents that share a policy, with a critic of the environment's state."""

    def __init__(self, envs, group, size):
        from tensordict.nn import TensorDictModule
        from torchrl.envs import ExplorationType
        from torchrl.modules import MLP, PopArtValueNorm, ProbabilisticActor
        from torchrl.objectives.multiagent import MAPPOLoss

        self.group, layers = group, {"num_cells": [64, 64], "activation_class": torch.nn.Tanh}
        inputs, actions = envs.observation_spec[group, "observation"].shape[-1], envs.full_action_spec[group, "action"]
        self.network = MLP(inputs, actions.space.n, **layers)
        self.actor = ProbabilisticActor(
            TensorDictModule(self.network, [(group, "observation")], [(group, "logits")]),
            in_keys={"logits": (group, "logits")},
            out_keys=[(group, "action")],
            distribution_class=torch.distributions.Categorical,
            return_log_prob=True,
            log_prob_key=(group, "log_prob"),
            default_interaction_type=ExplorationType.RANDOM,
        )
        values = MLP(envs.observation_spec["state"].shape[-1], size, **layers).append(torch.nn.Unflatten(-1, (size, 1)))
        critic = TensorDictModule(values, ["state"], [(group, "value")])
        self.loss = MAPPOLoss(self.actor, critic, value_norm=PopArtValueNorm(shape=1), loss_critic_type="l2")
        names = "reward", "action", "value", "done", "terminated", "advantage", "value_target"
        self.loss.set_keys(sample_log_prob=(group, "log_prob"), **{name: (group, name) for name in names})
        self.loss.make_value_estimator(gamma=0.95, lmbda=0.9)
        self.optimizer = torch.optim.Adam(self.loss.parameters(), eps=1e-5)

    def learn(self, rollout, share_left):
        loss = self.loss
        self.optimizer.param_groups[0]["lr"] = 2e-3 * share_left
        with torch.no_grad():
            loss.value_estimator(
                rollout, params=loss.critic_network_params, target_params=loss.target_critic_network_params
            )
        rollout = rollout.select(self.group, "state").reshape(-1)
        for _ in range(EPOCHS):
            for rows in torch.randperm(FRAMES).chunk(MINIBATCHES):
                self.optimizer.zero_grad()
                sum(value for name, value in loss(rollout[rows]).items() if name.startswith("loss_")).backward()
                torch.nn.utils.clip_grad_norm_(loss.parameters(), 0.5)
                self.optimizer.step()


@torch.no_grad()
def score(task, act, games=200):
    """An agent's mean return."""
    env, total = make(task), 0.0
    for game in range(games):
        seen, _ = env.reset(seed=1_000_000 + game)
        while env.agents:
            seen, rewards, *_ = env.step(act(seen))
            total += np.mean(list(rewards.values()))
    return total / games


def main():
    libraries = {function.__name__: function for function in (environment, coach_lite, torchrl)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=PRESETS)
    parser.add_argument("library", choices=libraries)
    parser.add_argument("--steps", type=int, default=96_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)
    speed, act = libraries[options.library](options.task, options.steps, options.seed)
    print(f"{options.task}, {options.library}: {speed:,.0f} steps/s, and a return of {score(options.task, act):.1f}")


if __name__ == "__main__":
    main()
