"""A workload in Stable-Baselines3 with sb3-contrib, or in SBX, which shares its interface."""

import importlib

import gymnasium
import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecFrameStack


def make_model(work, library, device):
    policy, settings = "MlpPolicy", {"batch_size": work.batch_size, "policy_kwargs": {"net_arch": list(work.hidden)}}
    if work.level.startswith("ALE/"):
        gymnasium.register_envs(importlib.import_module("ale_py"))
        env = VecFrameStack(make_atari_env(work.level, work.num_envs, env_kwargs={"frameskip": 1}), 4)
        policy, settings["policy_kwargs"] = "CnnPolicy", {}
    else:
        env = make_vec_env(work.level, work.num_envs)
    if work.rollout:
        settings |= {"n_steps": work.rollout // work.num_envs, "n_epochs": work.epochs}
    else:
        settings |= {"learning_starts": work.heatup, "train_freq": work.steps_per_update}
        settings["buffer_size"] = work.replay_size
    if work.algorithm == "dqn":
        settings |= {"exploration_fraction": 1e-6, "exploration_final_eps": 0.05}
    if work.algorithm == "td3":
        settings["action_noise"] = NormalActionNoise(np.zeros(env.action_space.shape), 0.1)
    if work.algorithm == "ppo_lstm":
        settings["policy_kwargs"]["lstm_hidden_size"] = 64
        return importlib.import_module("sb3_contrib").RecurrentPPO("MlpLstmPolicy", env, device=device, **settings)
    if work.critic_hidden:
        settings["policy_kwargs"]["net_arch"] = {"pi": list(work.hidden), "qf": list(work.critic_hidden)}
    if work.algorithm in ("tqc", "crossq") and library == "stable_baselines3":
        library = "sb3_contrib"
    name = "CrossQ" if work.algorithm == "crossq" else work.algorithm.removesuffix("_trl").upper()
    kind = getattr(importlib.import_module(library), name)
    return kind(policy, env, device=device, **settings)


def train(work, clock, device, threads, library="stable_baselines3"):
    class Timer(BaseCallback):
        def _on_step(self):
            before = self.num_timesteps - work.num_envs  # the updates for these steps are done
            return not clock.reached(before, updated=before >= (work.rollout or work.heatup + 100))

    torch.set_num_threads(threads)
    make_model(work, library, device).learn(10**7, callback=Timer())
