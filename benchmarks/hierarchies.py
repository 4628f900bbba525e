"""Counts the steps that hierarchical actor-critic and flat DDPG with hindsight replay need to solve the point maze.

A run has solved it once three evaluations in a row, of 20 episodes each, reach the goal in 90% of their episodes.
"""

import argparse
import tempfile
from statistics import fmean

import coach_lite as cl

EVALUATIONS, SUCCESS = 3, 0.9
TOP, BOTTOM = "agents_params.0.algorithm", "agents_params.1.algorithm"
LONG_TASK = {
    "additional_simulator_parameters": {"speed": 0.01, "max_steps": 500},
    "heatup_steps": 8000,
    "improve_steps": 400_000,
    "steps_between_evaluation_periods": 20_000,
}
# Both make about one update for every eight steps.
FOR_LONG_TASK = {
    "hac": {
        "consecutive_steps_to_run_non_top_levels": 40,
        "distance_from_goal_threshold": 0.05,
        f"{TOP}.sub_goal_testing_rate": 0.5,
        f"{BOTTOM}.discount": 0.975,
        f"{BOTTOM}.clip_critic_targets": (-40, 0),
        f"{BOTTOM}.n_step": 3,
        f"{BOTTOM}.num_consecutive_playing_steps": 16,
    },
    "ddpg_hindsight": {
        "discount": 0.995,
        "clip_critic_targets": (-200, 0),
        "n_step": 8,
        "action_penalty": 0.01,
        "num_consecutive_playing_steps": 8,
    },
}


class UntilSolved(cl.Callback):
    def __init__(self):
        self.successes, self.solved = [], False

    def on_metrics(self, row):
        if "evaluation_return" in row:
            self.successes.append(row["evaluation/success"])
            recent = self.successes[-EVALUATIONS:]
            self.solved = len(recent) == EVALUATIONS and round(fmean(recent), 6) >= SUCCESS
        return self.solved


def steps_to_solve(preset, seed):
    judge = UntilSolved()
    with tempfile.TemporaryDirectory() as folder:
        result = preset.improve(folder, seed, device="cpu", threads=1, quiet=True, callbacks=[judge])
    return f"{'solved after' if judge.solved else 'not solved in'} {result['steps']:,} steps"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--long", action="store_true", help="a point that is 2.5 times as slow")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    for name, fitted in FOR_LONG_TASK.items():
        settings = {"num_workers": 0, "final_evaluation_episodes": 0} | (LONG_TASK | fitted if options.long else {})
        for seed in options.seeds:
            print(f"{name}, seed {seed}: {steps_to_solve(cl.load_preset(name).override(settings), seed)}", flush=True)


if __name__ == "__main__":
    main()
