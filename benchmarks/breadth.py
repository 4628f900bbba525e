"""Times every agent, eager and compiled, at its preset's batch size and ten times that; and the work around runs."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import coach_lite as cl
from coach_lite.loop.trainer import Trainer
from coach_lite.storage.checkpoints import write_checkpoint

AGENTS = ["ppo_trl", "ppo_clipped", "ppo_kl", "ppo_lstm", "policy_gradients", "actor_critic", "acer", "dqn", "c51"]
AGENTS += ["qr_dqn", "rainbow", "bootstrapped_dqn", "pal", "n_step_q", "nec", "dfp", "ddpg", "td3", "sac", "naf"]
AGENTS += ["bc", "cil", "ddqn_bcq", "td3_bc", "mmc"]


def enlarged(run):
    """Ten times the batch, and PPO's rollout. Where a batch is a whole rollout, ten times the environments."""
    agent = run.agent_params
    for network in agent.network_wrappers.values():
        network.batch_size = network.batch_size and network.batch_size * 10
    if network.batch_size is None:
        run.env_params.num_envs *= 10
    elif hasattr(agent.algorithm, "optimization_epochs"):
        agent.algorithm.num_consecutive_playing_steps.num_steps *= 10
    return run


def learn_for(trainer, seconds):
    """Steps per second over whole rounds of updates."""
    began, steps = time.perf_counter(), trainer.counters.steps
    while time.perf_counter() - began < seconds:
        updates = trainer.counters.updates
        while trainer.counters.updates == updates:
            trainer.step()
    return (trainer.counters.steps - steps) / (time.perf_counter() - began)


def agent_speeds(run):
    with Trainer(run.override({"env_params.num_workers": 0}), threads=1) as trainer, trainer.streams:
        trainer.begin()
        while not trainer.counters.updates:
            trainer.step()
        eager = learn_for(trainer, 0.7)
        trainer.compile(lambda line: print(line, file=sys.stderr))
        learn_for(trainer, 0.05)  # each program's first call includes its trial
        return eager, learn_for(trainer, 0.7)


def agents(names):
    print("| preset | eager, steps/s | compiled | ratio | ten times the batch: eager | compiled | ratio |")
    print("|---" * 7 + "|")
    for name in names:
        pairs = [agent_speeds(run) for run in (cl.load_preset(name), enlarged(cl.load_preset(name)))]
        cells = [f"{eager:,.0f} | {compiled:,.0f} | {compiled / eager:.1f}" for eager, compiled in pairs]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def best_time(function, calls=1):
    times = []
    for _ in range(3):
        began = time.perf_counter()
        for _ in range(calls):
            function()
        times.append((time.perf_counter() - began) / calls)
    return min(times)


def full_replay(memory, size, folder):
    """The time of one update, and of one checkpoint, once the memory has wrapped around."""
    run = cl.load_preset("dqn").override({"agent_params.memory": memory(max_size=("Transitions", size))})
    with Trainer(run, threads=1) as trainer, trainer.streams:
        trainer.compile(lambda line: print(line, file=sys.stderr))
        trainer.begin()
        while not trainer.counters.updates:
            trainer.step()
        observe = trainer.steps["observe"]
        for _ in range(trainer.memory.rows):  # stepping the environment too would only take longer
            observe()
        notes, arrays = trainer.state()
        saving = best_time(lambda: write_checkpoint(folder / "step", notes, trainer.policies, arrays))
        return best_time(trainer.learner.steps["update"], 300), saving


def resident_megabytes(folder):
    """The process's memory at each tenth of a long run, whose replay is full after the first."""
    sizes = []

    class Watch(cl.Callback):
        def on_metrics(self, row):
            sizes.append(psutil.Process().memory_info().rss / 2**20)

    settings = {"agent_params.memory.max_size": ("Transitions", 10_000), "vis_params.steps_between_metrics": 100_000}
    settings["schedule_params.steps_between_evaluation_periods"] = None
    cl.load_preset("dqn").override(settings, steps=1_000_000).improve(folder, callbacks=[Watch()], quiet=True)
    return sizes[:-1]  # the last has the final evaluation's environments too


def surroundings():
    print("| work | figure |\n|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        first, *_, last = resident_megabytes(folder / "long")
        print(f"| resident memory of `dqn` after 100,000 and 900,000 steps | {first:.1f} MB; {last:.1f} MB |")
        for memory in (cl.ExperienceReplayParameters, cl.PrioritizedExperienceReplayParameters):
            for size in (10_000, 1_000_000, 10_000_000):
                update, saving = full_replay(memory, size, folder)
                kind = "prioritised" if "Prioritized" in memory.__name__ else "uniform"
                times = f"{update * 1e6:.0f} µs; {saving * 1e3:.0f} ms"
                print(f"| DQN with {size:,} {kind} rows: update; checkpoint | {times} |", flush=True)
        run = cl.load_preset("ppo_clipped").override(steps=1024).improve(folder / "run", eager=True, quiet=True)["path"]
        policy = cl.load_policy(run)
        for shape in ((4,), (64, 4), (640, 4)):
            observation = np.zeros(shape, np.float32)
            policy.reset()
            seconds = best_time(lambda: policy.act(observation), 1000)  # noqa: B023
            print(f"| `load_policy(...).act` on the shape {shape} | {seconds * 1e6:.0f} µs |")
        for words in (["--help"], ["list"], ["show", "ppo_trl"], ["evaluate", str(run)]):
            command = [sys.executable, "-m", "coach_lite", *words]
            seconds = best_time(lambda: subprocess.run(command, check=True, capture_output=True))  # noqa: B023
            print(f"| `coach-lite {words[0]}` | {seconds:.2f} s |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*AGENTS, "rest"], help="presets, and 'rest' for the other work")
    parts = parser.parse_args().parts
    if presets := [part for part in parts if part != "rest"]:
        agents(presets)
    if "rest" in parts:
        surroundings()
