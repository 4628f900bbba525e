"""A workload in coach_lite, through `improve` with default options."""

import math
import tempfile
import time

import coach_lite as cl

LONGER = 5
AGENTS = {
    "ppo_trl": "TrustRegionPPOAgentParameters",
    "ppo": "ClippedPPOAgentParameters",
    "ppo_lstm": "ClippedPPOAgentParameters",
    "dqn": "DQNAgentParameters",
    "pqn": "PQNAgentParameters",
    "sac": "SoftActorCriticAgentParameters",
    "td3": "TD3AgentParameters",
    "tqc": "TQCAgentParameters",
    "crossq": "CrossQAgentParameters",
}


def make_agent(work):
    agent = getattr(cl, AGENTS[work.algorithm])()
    for network in agent.network_wrappers.values():
        layers = [cl.Dense(width) for width in work.hidden]
        network.batch_size = work.batch_size
        for embedder in network.input_embedders_parameters.values():
            embedder.scheme = "Medium" if work.level.startswith("ALE/") else "Empty"
            if work.algorithm == "tqc":
                embedder.initializer = "xavier"  # the default, since an empty scheme takes no other
        if work.algorithm == "ppo_lstm":
            network.middleware_parameters = cl.LSTMMiddlewareParameters(scheme="Empty", number_of_lstm_cells=64)
            for head in network.heads_parameters:
                head.scheme, head.activation_function = layers, "tanh"
        elif work.algorithm == "crossq":
            if (head := network.heads_parameters[0]).scheme:
                head.scheme = cl.renormalized_layers(*work.critic_hidden)
            else:
                network.middleware_parameters.scheme = cl.renormalized_layers(*work.hidden)
        elif not network.heads_parameters[0].scheme:  # SAC's and TQC's twin critics are 256-256 already
            network.middleware_parameters.scheme = layers
        if work.as_tensors:
            network.middleware_parameters.activation_function = work.activation
        if work.algorithm not in ("sac", "td3", "tqc", "crossq"):  # as Stable-Baselines3 does by default
            network.clip_gradients = 0.5 if work.rollout else 10
    agent.algorithm.num_consecutive_playing_steps = cl.EnvironmentSteps(work.rollout or work.steps_per_update)
    if work.algorithm == "pqn":  # with Rejax's optimiser
        agent.algorithm.optimization_epochs = work.epochs
        network = agent.network_wrappers["main"]
        network.optimizer_type, network.gradients_clipping_method = "Adam", "ClipByValue"
    elif work.rollout:
        agent.algorithm.optimization_epochs, agent.algorithm.beta_entropy = work.epochs, 0
    else:
        agent.memory.max_size = (cl.MemoryGranularity.Transitions, work.replay_size)
    if work.algorithm == "dqn":
        agent.exploration.epsilon_schedule = 0.05
    return agent


def make_manager(work, timed_steps):
    kind = cl.Atari if work.level.startswith("ALE/") else cl.GymVectorEnvironment
    kind = cl.TensorEnvironment if work.as_tensors else kind
    return cl.BasicRLGraphManager(
        agent_params=make_agent(work),
        env_params=kind(level=work.level, num_envs=work.num_envs),
        schedule_params=cl.ScheduleParameters(
            heatup_steps=cl.EnvironmentSteps(work.heatup),
            improve_steps=cl.EnvironmentSteps(work.warm_steps + timed_steps - work.heatup),
            final_evaluation_episodes=0,
        ),
        vis_params=cl.VisualizationParameters(
            steps_between_metrics=work.rollout or math.gcd(work.warm_steps - work.heatup, timed_steps)
        ),
    )


def train(work, clock, device, threads):
    class Timer(cl.Callback):
        def on_metrics(self, row):
            clock.reached(row["steps"], updated=row["updates"] > 0)

    clock.timed_steps *= LONGER
    if work.as_tensors:
        return train_without_callbacks(work, clock, device, threads)
    manager = make_manager(work, clock.timed_steps)
    manager.improve(tempfile.mkdtemp(dir="."), device=device, threads=threads, callbacks=[Timer()])


def train_without_callbacks(work, clock, device, threads):
    """Times a whole run or sweep, less the start-up, which is its time with only the warm steps."""

    def seconds(timed_steps):
        manager, folder, began = make_manager(work, timed_steps), tempfile.mkdtemp(dir="."), time.perf_counter()
        if work.seeds > 1:
            cl.sweep(manager, folder, work.seeds, device=device, quiet=True)
        else:
            manager.improve(folder, device=device, threads=threads)
        return time.perf_counter() - began

    seconds(0)  # fills the caches
    clock.reached(0, updated=True)
    start_up, whole = seconds(0), seconds(clock.timed_steps)
    clock.finish(work.seeds * clock.timed_steps, whole - start_up)
