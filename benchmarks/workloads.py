"""The work that every library is given: the same networks, batch sizes and updates per step, in float32."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    algorithm: str
    level: str
    num_envs: int
    hidden: tuple[int, ...]
    batch_size: int
    warm_steps: int
    """Steps before the clock starts, which cover heat-up and any compilation."""
    timed_steps: int
    """For the peers. coach_lite is timed over five times as many, or its runs would be too short to time."""
    peers: tuple[str, ...] = ("sb3", "sbx")
    critic_hidden: tuple[int, ...] = ()
    """The layers of CrossQ's critics. Its actor has `hidden`."""
    rollout: int = 0
    """Steps in a rollout, over all environments."""
    epochs: int = 0
    heatup: int = 0
    steps_per_update: int = 1
    replay_size: int = 1_000_000
    activation: str = "tanh"
    """That of the layers of PPO and PQN."""
    as_tensors: bool = False
    """Whether the environment is written as tensor or array functions, and compiled where the library can."""
    seeds: int = 1
    """Runs that train at once. The speed counts the steps of all."""


_MUJOCO_PPO = {"level": "HalfCheetah-v5", "hidden": (64, 64), "batch_size": 64, "rollout": 2048, "epochs": 10}
_MUJOCO_PPO |= {"warm_steps": 4096, "timed_steps": 8192}
_CARTPOLE_PPO = {"level": "CartPole-v1", "num_envs": 8, "hidden": (64, 64), "batch_size": 256, "rollout": 1024}
_CARTPOLE_PPO |= {"epochs": 4, "warm_steps": 4096, "timed_steps": 40_960}
_MUJOCO_OFF_POLICY = {"level": "HalfCheetah-v5", "num_envs": 1, "hidden": (256, 256), "batch_size": 256}
_MUJOCO_OFF_POLICY |= {"heatup": 300, "warm_steps": 400, "timed_steps": 400}
_TENSOR_PPO = _CARTPOLE_PPO | {"as_tensors": True, "peers": ("rejax",), "timed_steps": 1_024_000}
_WIDE_TENSOR_PPO = _TENSOR_PPO | {"num_envs": 256, "rollout": 32_768, "batch_size": 8192}
_WIDE_TENSOR_PPO |= {"warm_steps": 65_536, "timed_steps": 1_048_576}
_WIDEST_TENSOR_PPO = _TENSOR_PPO | {"num_envs": 4096, "rollout": 524_288, "batch_size": 131_072}
_WIDEST_TENSOR_PPO |= {"warm_steps": 524_288, "timed_steps": 1_048_576}
_TENSOR_SWEEP = _TENSOR_PPO | {"seeds": 16, "timed_steps": 102_400}
_TENSOR_PQN = _TENSOR_PPO | {"num_envs": 32, "rollout": 2048, "batch_size": 128, "activation": "relu"}
_ROBOT_PPO = {"level": "Pendulum-v1", "num_envs": 4096, "hidden": (512, 256, 128), "batch_size": 24_576}
_ROBOT_PPO |= {"rollout": 98_304, "epochs": 5, "warm_steps": 98_304, "timed_steps": 98_304}
_ROBOT_PPO |= {"as_tensors": True, "activation": "elu", "peers": ("rsl_rl", "rsl_rl_compiled")}
_ALL = ("sb3", "sbx", "torchrl")

WORKLOADS = {
    "ppo_trl": Workload("ppo_trl", num_envs=1, peers=_ALL, **_MUJOCO_PPO),
    "ppo": Workload("ppo", num_envs=1, peers=_ALL, **_MUJOCO_PPO),
    "ppo_trl_16": Workload("ppo_trl", num_envs=16, peers=_ALL, **_MUJOCO_PPO),
    "ppo_16": Workload("ppo", num_envs=16, peers=_ALL, **_MUJOCO_PPO),
    "ppo_trl_cartpole": Workload("ppo_trl", **_CARTPOLE_PPO),
    "ppo_cartpole": Workload("ppo", **_CARTPOLE_PPO),
    "dqn": Workload("dqn", "CartPole-v1", 1, (64, 64), 64, 1000, 3000, heatup=500),
    "sac": Workload("sac", peers=_ALL, **_MUJOCO_OFF_POLICY),
    "td3": Workload("td3", **_MUJOCO_OFF_POLICY),
    "tqc": Workload("tqc", **_MUJOCO_OFF_POLICY),
    "crossq": Workload("crossq", critic_hidden=(256, 256), **_MUJOCO_OFF_POLICY),
    "crossq_512": Workload("crossq", critic_hidden=(512, 512), **_MUJOCO_OFF_POLICY),
    "dqn_pong": Workload(
        "dqn", "ALE/Pong-v5", 1, (512,), 32, 400, 400, ("sb3",), heatup=200, steps_per_update=4, replay_size=100_000
    ),
    "ppo_lstm": Workload("ppo_lstm", "CartPole-v1", 8, (64,), 256, 1024, 3072, ("sb3",), rollout=1024, epochs=4),
    "tensor_ppo_trl": Workload("ppo_trl", **_TENSOR_PPO),
    "tensor_ppo": Workload("ppo", **_TENSOR_PPO),
    "tensor_ppo_trl_256": Workload("ppo_trl", **_WIDE_TENSOR_PPO),
    "tensor_ppo_256": Workload("ppo", **_WIDE_TENSOR_PPO),
    "tensor_sweep_trl": Workload("ppo_trl", **_TENSOR_SWEEP),
    "tensor_sweep": Workload("ppo", **_TENSOR_SWEEP),
    "tensor_ppo_trl_4096": Workload("ppo_trl", **_WIDEST_TENSOR_PPO),
    "tensor_ppo_4096": Workload("ppo", **_WIDEST_TENSOR_PPO),
    "tensor_pqn": Workload("pqn", **_TENSOR_PQN),
    "robot_ppo_trl": Workload("ppo_trl", **_ROBOT_PPO),
    "robot_ppo": Workload("ppo", **_ROBOT_PPO),
}
