"""Stable-Baselines3's names, each with what to write here. A setting's short path is enough wherever paths are."""

_OURS = {
    "gamma": "discount.",
    "n_steps": (
        "num_consecutive_playing_steps for PPO, which counts over all environments, so multiply by num_envs. For A2C"
        " it is num_steps_between_gradient_updates, and for the n-step returns of DQN or SAC it is n_step."
    ),
    "n_epochs": "optimization_epochs.",
    "n_envs": "num_envs.",
    "ent_coef": "beta_entropy. For SAC it is the actor head's initial_temperature and learn_temperature.",
    "vf_coef": "the value head's loss_weight, as in heads_parameters.0.loss_weight.",
    "clip_range": "clip_likelihood_ratio_using_epsilon.",
    "clip_range_vf": "the clip_range of PPOVHeadParameters, which takes the place of the value head.",
    "target_kl": "target_kl_divergence, which steers a penalty. The preset ppo_trl bounds each update instead.",
    "use_sde sde_sample_freq": "the policy's own noise, drawn at each step. There is no state-dependent exploration.",
    "max_grad_norm": "clip_gradients.",
    "rms_prop_eps": "optimizer_epsilon.",
    "use_rms_prop optimizer_class": "optimizer_type.",
    "net_arch": "the `scheme` of the embedders and the middleware, as in middleware_parameters.scheme=[64, 64].",
    "policy_kwargs": (
        "a network's own settings, such as middleware_parameters.scheme=[64, 64] and"
        " middleware_parameters.activation_function='tanh'."
    ),
    "activation_fn": "activation_function, which takes a name such as 'tanh'.",
    "ortho_init": "initializer='orthogonal'.",
    "log_std_init": "the policy head's initial_std, which is not a logarithm.",
    "share_features_extractor": "use_separate_networks_per_head, which says the opposite.",
    "features_extractor_class": "ModuleEmbedderParameters, as an entry of input_embedders_parameters.",
    "lstm_hidden_size": "number_of_lstm_cells.",
    "n_critics": "the critic head's num_output_head_copies, or its middleware's num_streams.",
    "n_quantiles": "atoms.",
    "buffer_size": "memory.max_size.",
    "replay_buffer_class": "agent_params.memory, such as PrioritizedExperienceReplayParameters().",
    "n_sampled_goal": "hindsight_transitions_per_regular_transition.",
    "goal_selection_strategy": "hindsight_goal_selection_method.",
    "learning_starts": "heatup_steps.",
    "train_freq": "num_consecutive_playing_steps, which counts over all environments, so multiply by num_envs.",
    "gradient_steps": "num_consecutive_training_steps.",
    "tau": "rate_for_copying_weights_to_target.",
    "target_update_interval": "num_steps_between_copying_online_weights_to_target.",
    "policy_delay": "update_policy_every_x_episode_steps.",
    "target_policy_noise": "policy_noise.",
    "target_noise_clip": "noise_clipping.",
    "action_noise": "agent_params.exploration, such as AdditiveNoiseParameters() or OUProcessParameters().",
    "exploration_fraction exploration_initial_eps exploration_final_eps": (
        "epsilon_schedule, as in LinearSchedule(1, 0.05, decay_steps=10_000)."
    ),
    "total_timesteps n_timesteps": "`steps` in cl.train, --steps in a command, or improve_steps in a preset.",
    "eval_freq": "steps_between_evaluation_periods.",
    "n_eval_episodes": "evaluation_steps and final_evaluation_episodes.",
    "save_freq": "checkpoint_save_steps.",
    "log_interval": "steps_between_metrics.",
    "tensorboard_log": "tensorboard=True, which writes into the run directory.",
    "env_kwargs": "additional_simulator_parameters.",
    "verbose progress_bar": "`quiet`, in cl.train and improve. Progress is shown by default.",
    "callback": "`callbacks`, in cl.train and improve.",
    "reset_num_timesteps": "`resume` to continue a run, or `start_from` to begin a new one with its weights.",
}

SETTINGS = {
    name: f"That is Stable-Baselines3's name. Here, use {ours}"
    for names, ours in _OURS.items()
    for name in names.split()
}

_AGENTS = {
    "PPO": ("ppo_clipped", "ClippedPPOAgentParameters"),
    "RecurrentPPO": ("ppo_lstm", "ClippedPPOAgentParameters"),
    "MaskablePPO": ("ppo_clipped", "ClippedPPOAgentParameters"),
    "A2C": ("actor_critic", "ActorCriticAgentParameters"),
    "DQN": ("dqn", "DQNAgentParameters"),
    "QRDQN": ("qr_dqn", "QuantileRegressionDQNAgentParameters"),
    "DDPG": ("ddpg", "DDPGAgentParameters"),
    "TD3": ("td3", "TD3AgentParameters"),
    "SAC": ("sac", "SoftActorCriticAgentParameters"),
    "TQC": ("tqc", "TQCAgentParameters"),
    "CrossQ": ("crossq", "CrossQAgentParameters"),
}

PRESETS = {name.lower(): preset for name, (preset, _) in _AGENTS.items()}

CLASSES = {name: f"Write cl.train({preset!r}, env), or use {kind}." for name, (preset, kind) in _AGENTS.items()} | {
    "SACAgentParameters": "Use SoftActorCriticAgentParameters.",
    "A2CAgentParameters": "Use ActorCriticAgentParameters.",
}

HOW_TO_IMPORT = (
    "Import a model of Stable-Baselines3 first, as in imported = cl.from_stable_baselines3(PPO.load(file), env)."
    " cl.train(imported) then trains on from its weights, and imported.imported_run is a run that holds its policy."
)


def is_model(value: object) -> bool:
    """Whether it is one of Stable-Baselines3's models or policies. That package is not imported to find out."""
    return any(kind.__module__.startswith("stable_baselines3.") for kind in type(value).__mro__)
