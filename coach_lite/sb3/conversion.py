"""Makes a model's settings and policy, and checks them. It writes nothing."""

from typing import Any

import numpy as np
import torch
from stable_baselines3.common.vec_env import VecEnv

from ..acting.policy import Policy
from ..environments.base import EnvironmentParameters
from ..environments.gym import GymVectorEnvironment
from ..errors import InputError
from ..loop.settings import ScheduleParameters
from ..spaces import ACTION, Leaf, Spaces, flatten_space
from ..units import EnvironmentSteps
from .comparison import check_same, typical_input
from .environments import environment_in, wrappers_of
from .graph_manager import ImportedGraphManager
from .off_policy import DQN, SAC, TD3
from .on_policy import A2C, PPO, MaskablePPO
from .preprocessing import Preprocessing, by_key
from .translation import Translation

_TRANSLATIONS: dict[str, Any] = {kind.__name__: kind for kind in (PPO, MaskablePPO, A2C, DQN, SAC, TD3)}
_DEFAULT_LENGTH = 1_000_000


def convert(model: Any, env: Any) -> tuple[ImportedGraphManager, Policy]:
    """The model's settings, and a policy that has been seen to predict what the model does."""
    translation = _translation(model)
    vec_env = env if isinstance(env, VecEnv) else model.get_env()
    manager = _manager(translation, environment_in(vec_env) if env is None or env is vec_env else env)
    spaces = manager.spaces()
    preprocessing = Preprocessing(model, list(wrappers_of(vec_env)), spaces.observations)
    preprocessing.check_shapes(spaces.observations)
    _require_same_choices(model, spaces)
    if preprocessing.normalizer and not preprocessing.normalizer.training:
        manager.differences.append(
            "VecNormalize has training=False, and here its statistics go on learning. If norm_reward was also changed"
            " for evaluation, the critic expects other rewards: undo both, and import again"
        )
    agent = manager.agent_params
    agent.input_filter, agent.pre_network_filter = preprocessing.input_filter, preprocessing.pre_network_filter
    with manager.naming_settings():
        policy = Policy(agent, manager.env_params, spaces)
    was_training = model.policy.training
    model.policy.set_training_mode(False)
    try:
        with torch.no_grad():
            translation.copy_weights(policy.agent, typical_input(policy, model, preprocessing))
            preprocessing.copy_statistics(policy)
            check_same(policy, translation, preprocessing)
    finally:
        model.policy.set_training_mode(was_training)
    if _has_frozen_weights(model.policy) and not _has_frozen_weights(policy.agent.online):
        manager.differences.append("some weights were frozen after the model was built, and here all of them learn")
    policy.reset_targets()
    return manager, policy


def _has_frozen_weights(module: torch.nn.Module) -> bool:
    return any(not weight.requires_grad for name, weight in module.named_parameters() if "_target." not in name)


def _translation(model: Any) -> Translation:
    packages = ("stable_baselines3.", "sb3_contrib.")
    names = [kind.__name__ for kind in type(model).__mro__ if kind.__module__.startswith(packages)]
    kind = next((_TRANSLATIONS[name] for name in names if name in _TRANSLATIONS), None)
    if kind is None:
        raise InputError(
            f"a {type(model).__name__} cannot be imported. Give a loaded PPO, MaskablePPO, A2C, DQN, SAC, TD3 or DDPG"
            " model, as in cl.from_stable_baselines3(PPO.load(path), env)."
        )
    translation: Translation = kind(model)
    if not type(model).train.__module__.startswith(packages):
        translation.differs(f"{type(model).__name__} has a train method of its own, and here that of {kind.__name__}")
    return translation


def _manager(translation: Translation, env: Any) -> ImportedGraphManager:
    model = translation.model
    schedule = ScheduleParameters(
        heatup_steps=EnvironmentSteps(num_steps=translation.heatup_steps),
        improve_steps=EnvironmentSteps(num_steps=int(model._total_timesteps) or _DEFAULT_LENGTH),
    )
    manager = ImportedGraphManager(
        agent_params=translation.agent_params(),
        env_params=GymVectorEnvironment(num_envs=model.n_envs),
        schedule_params=schedule,
        differences=translation.differences,
        name=f"sb3_{type(model).__name__.lower()}",
    )
    manager = manager.override(level=env)
    params = manager.env_params
    if isinstance(env, EnvironmentParameters) and env.num_envs == 1:
        params.num_envs = model.n_envs
    if isinstance(params, GymVectorEnvironment):
        params.use_action_masks = translation.uses_masks
    return manager


def _require_same_choices(model: Any, spaces: Spaces) -> None:
    """Equal shapes are not enough: actions need the same bounds, and categories the same numbers."""
    pairs = [(ACTION, model.action_space, spaces.action_leaves.get(ACTION))]
    observed = by_key(model.observation_space)
    pairs += [(key, observed[key], leaf) for key, leaf in spaces.observations.items() if leaf.categorical]
    for name, space, leaf in pairs:
        (theirs,) = flatten_space(space, name).values()
        if leaf is None or not _is_same(theirs, leaf):
            raise InputError(f"the model's {name!r} is {space}, but the environment's is not. Give the same task.")
        if leaf.categorical and leaf.low.any():
            raise InputError(f"{name!r} is {space}, but the model counts from 0. Wrap it in a space that starts there.")


def _is_same(first: Leaf, second: Leaf) -> bool:
    same_bounds = np.array_equal(first.low, second.low) and np.array_equal(first.high, second.high)
    return same_bounds and first.categorical == second.categorical
