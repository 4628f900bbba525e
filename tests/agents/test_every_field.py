"""Changing any setting of any agent changes what it does, or is refused."""

import enum
import typing
from functools import cache

import pytest
import torch
from agents.small_agents import AGENTS, EXHAUSTIVE, SLOW_AGENTS, small_run
from harness import trained, weights

import coach_lite as cl
from coach_lite.units import Duration

# Values that a rule cannot guess: an optional setting's, or one that binds within a few dozen steps.
OTHER_VALUES = {
    "clip_gradients": 1e-3,
    "dense_layer": cl.NoisyNetDense,
    "scheme": [cl.Dense(5), cl.Dense(3)],
    "name": "other",
    "input_rescaling": 3,
    "input_clipping": (0, 0.01),
    "image_layout": "channels_last",
    "batch_size": 4,
    "optimizer_type": "RMSProp",
    "min_steps_per_environment": 12,
    "max_size": (cl.MemoryGranularity.Transitions, 12),
    "clip_critic_targets": (-0.1, 0.1),
    "clip_likelihood_ratio_using_epsilon": 1e-3,
    "clipping_decay_schedule": 1e-3,
    "target_entropy": 5,
    "entropy": cl.EntropyProjectionParameters(equality=True),
    "mean_bound": 1e-5,
    "cov_bound": 1e-6,
    "std_floor": 1,
    "clip_range": 1e-3,
    "noise_clipping": 0.01,
    "max_KL_divergence": 1,
    "importance_weight_truncation": 0.1,
    "num_transitions_to_start_replay": 30,
    "target_kl_divergence": 1e-6,
    "epsilon_schedule": 0.0,
    "evaluation_epsilon": 1,
    "evaluation_temperature": 0,
    "evaluation_noise": 0.3,
    "bootstrapped_data_sharing_probability": 0.5,
    "clip_low": 0.5,
    "clip_high": -0.5,
    "lamb": 100,
    "load_memory_from_file_path": cl.ScriptedDataset(policy=None, steps=40),
    "dnd_size": 4,
    "in_action_space": cl.GoalsSpace("observation", cl.ReachingGoal(0.1)),
    "scale_measurements_targets": [3],
    "DND_key_error_threshold": 1e3,
}
# What a setting needs in order to come into play so soon.
_PERIOD = "num_steps_between_copying_online_weights_to_target"
SET_FIRST = {
    "high_kl_penalty_coefficient": {"agent_params.algorithm.target_kl_divergence": 1e-6},
    "double_q": {f"agent_params.algorithm.{_PERIOD}": 1000, "schedule_params.improve_steps": 128},
    "new_value_shift_coefficient": {"agent_params.algorithm.DND_key_error_threshold": 1e3},
    "handling_targets_after_episode_end": {"env_params.max_episode_steps": 99, "schedule_params.improve_steps": 128},
    "lamb": {"schedule_params.improve_steps": 128},
}


def other_value(node, field):
    value, annotation = getattr(node, field), type(node).model_fields[field].annotation
    if field == "num_steps_between_gradient_updates" and value > 8:
        return 3  # for REINFORCE this is a limit, which stops the run
    if field in OTHER_VALUES:
        return OTHER_VALUES[field]
    if field == "squash_mean":
        return value is False  # None squashes
    if isinstance(value, bool):
        return not value
    if isinstance(value, enum.Enum):
        return next(member for member in type(value) if member != value)
    if isinstance(value, str):
        return next(choice for choice in typing.get_args(annotation) if choice != value)
    if isinstance(value, Duration):
        return type(value)(value.num_steps * 2)
    if isinstance(value, cl.Schedule):
        return value.value(0) / 2
    if isinstance(value, list):
        return [-1 - item for item in value]
    assert isinstance(value, int | float), f"give {type(node).__name__}.{field} an entry in OTHER_VALUES"
    return value + 1 if isinstance(value, int) else value / 2 or 0.5


def holds_parameters(value):
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
    return any(
        isinstance(item, cl.Parameters) and not isinstance(item, Duration | cl.Schedule | cl.Layer) for item in items
    )


def behaviour(run):
    trainer = trained(run)
    torch.manual_seed(0)
    observations = {"observation": torch.randn(50, *trainer.policy.spaces.observations["observation"].shape)}
    with torch.no_grad():
        actions = trainer.policy(observations, trainer.policy.initial_state(50), deterministic=False)[0]
    return weights(trainer).tolist(), actions.tolist(), sorted(trainer.metrics())


EXPLORATIONS = {"DQN": ["Boltzmann", "UCB"], "DDPG": ["TruncatedNormal", "EGreedy"]}
CASES = [(name, None) for name in AGENTS] + [(name, kind) for name, kinds in EXPLORATIONS.items() for kind in kinds]


def fields_to_try():
    """Each field once for each component that reads it."""
    seen = set()
    for name, exploration in CASES:
        agent = build(name, exploration).agent_params
        for location, node in agent.walk("agent_params"):
            reader = agent.path if node is agent.algorithm else node.path
            for field, value in node:
                part_of_a_value = isinstance(node, Duration | cl.Schedule | cl.Layer | cl.InputFilter) or node is agent
                one_head = field == "use_separate_networks_per_head" and len(node.heads_parameters) == 1
                if not (part_of_a_value or one_head or holds_parameters(value) or (reader, field) in seen):
                    seen.add((reader, field))
                    marks = EXHAUSTIVE if name in SLOW_AGENTS else []
                    yield pytest.param(name, exploration, location, field, marks=marks)


def build(name, exploration):
    levels = {"TrustRegionPPO": "Pendulum-v1", "ACER": "Acrobot-v1"}  # ACER's bound binds on negative advantages
    run = small_run(name, levels.get(name))
    if name == "ACER":
        run.agent_params.algorithm.max_KL_divergence = 1e-4
    if name == "TD7":  # its next values count only once they have come within the range of earlier targets
        run.agent_params.algorithm.num_steps_between_copying_online_weights_to_target = cl.TrainingSteps(1)
        run.agent_params.algorithm.num_consecutive_training_steps = 2
    if name == "NEC":
        run.agent_params.algorithm.n_step = 2
    if exploration:
        run.agent_params.exploration = getattr(cl, f"{exploration}Parameters")()
    if exploration == "UCB":
        run.agent_params.network_wrappers["main"].heads_parameters[0].num_output_head_copies = 3
    for _, node in run.agent_params.walk():
        if hasattr(node, "epsilon_schedule"):
            node.epsilon_schedule = 0.3
    return run


@cache
def usual_behaviour(name, exploration, prepared_field):
    return behaviour(build(name, exploration).override(SET_FIRST.get(prepared_field)))


@pytest.mark.parametrize(("name", "exploration", "location", "field"), list(fields_to_try()))
def test_a_changed_field_changes_behaviour_or_is_refused(name, exploration, location, field):
    run = build(name, exploration)
    run = run.override(SET_FIRST.get(field))
    changed = run.override({f"{location}.{field}": other_value(dict(run.walk())[location], field)})
    try:
        after = behaviour(changed)
    except (cl.SettingError, cl.RunError) as error:
        assert str(error).startswith("agent_params") or field in str(error)
    else:
        assert after != usual_behaviour(name, exploration, field if field in SET_FIRST else None)
