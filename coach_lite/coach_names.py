"""Coach's names that have no place here, each with what to write instead. docs/porting.md gives the reasons."""


def _by_name(advice: dict[str, str]) -> dict[str, str]:
    return {name: text for text, names in advice.items() for name in names.split()}


SETTINGS = _by_name(
    {
        "It has no counterpart here. Delete the line.": """
            tensorflow_support framework_type is_training trace_test_levels trace_max_env_steps test_using_a_trace_test
            read_csv_tries dump_csv dump_parameters_documentation create_target_network act_for_full_episodes
            supports_parameter_noise store_transitions_only_when_episodes_are_terminated shared_memory
            bootstrap_total_return_from_old_policy update_pre_network_filters_state_on_train human_control flatten
            update_pre_network_filters_state_on_inference observation_space_type descriptions
            override_episode_rewards_with_the_last_transition_reward""",
        "There is one learner. Delete the line, and set env_params.num_envs to gather more at once.": """
            async_training shared_optimizer scale_down_gradients_by_number_of_workers_for_sync_training
            share_statistics_between_workers distributed_coach_synchronization_type""",
        "Watch or film a policy with `coach-lite evaluate`.": """
            render native_rendering dump_gifs dump_mp4 video_dump_methods add_rendered_image_to_env_response
            max_fps_for_human_control""",
        "Use vis_params.steps_between_metrics.": "dump_signals_to_csv_every_x_episodes dump_in_episode_signals",
        "Give learning_rate a schedule, such as ExponentialSchedule.": """
            learning_rate_decay_rate learning_rate_decay_steps""",
        "Choose the device with --device.": "force_cpu use_cpu num_gpu",
        "Give it with --seed, or as improve(seed=...).": "seed",
        "Name the component in the class attribute `path`.": "parameterized_class_name",
        "Use preset_validation_params.min_reward_threshold.": "custom_reward_threshold target_success_rate",
        "Use agent_params.input_filter and output_filter.": "default_input_filter default_output_filter",
        "Give the head's layers as its `scheme`.": "layers_sizes network_layers_sizes",
        "Use BatchRLGraphManager's estimation_epsilon.": "softmax_temperature",
    }
)

CLASSES = _by_name(
    {
        "Use EnvironmentSteps.": "Frames Time",
        "Use ScheduleParameters.": "SimpleScheduleWithoutEvaluation atari_schedule HumanPlayScheduleParameters",
        "Give its settings to `coach-lite run`, `improve` or CheckpointParameters.": "TaskParameters",
        "Use GymVectorEnvironment.": "GymEnvironmentParameters",
        "Give `level` a Gymnasium id, and choose another with --level.": """
            SingleLevelSelection mujoco_v2 atari_deterministic_v4""",
        "Use CsvDataset or MinariDataset. `coach-lite record` writes a data set.": "PickledReplayBuffer",
        "Delete its use: the agent keeps its own rollout.": "SingleEpisodeBufferParameters",
        "Use NNImitationModelParameters.": "KNNParameters",
        "Use DQNAlgorithmParameters.": "DDQNAlgorithmParameters CategoricalDQNAlgorithmParameters",
        "There is no keyboard play.": "HumanAgentParameters",
        "Give the agents to HRLGraphManager, one for each level.": "CompositeAgent",
    }
)
