"""Run directories in the format that training writes, without the training."""

import json
import re

import numpy as np


def write_run(directory, name="ppo", level="Hopper", seed=0, score=1.0, metrics=None, label=None, **agent):
    """A run that is unfinished if `score` is None. `metrics` is the text of metrics.csv."""
    directory.mkdir(parents=True)
    identity = {"format": 1, "name": name, "level": level, "seed": seed, "device": "cpu", "versions": {"torch": "2"}}
    identity["graph"] = f"main\n└─ head of {name}"
    if label:
        identity["label"] = label
    parameters = {"agent_params": {"type": "Agent", **agent}, "env_params": {"type": "Gym", "level": level}}
    (directory / "run.json").write_text(json.dumps(identity))
    (directory / "parameters.json").write_text(json.dumps(parameters))
    metrics = "steps,seconds,training_return\n100,1,0.5\n200,2,1.5\n" if metrics is None else metrics
    (directory / "metrics.csv").write_bytes(metrics.encode())
    if score is not None:
        (directory / "result.json").write_text(json.dumps({"evaluation_return": score}))
    return directory


def amend(file, **entries):
    """Add entries to one of a run's JSON files, which need not exist."""
    file.write_text(json.dumps((json.loads(file.read_text()) if file.exists() else {}) | entries))


def write_scores(folder, scores, level="Hopper"):
    """A run for each of each method's `scores`. Its curve rises to its score."""
    for name, values in scores.items():
        for seed, score in enumerate(values):
            top = score or 0
            rows = "".join(f"{250_000 * row},{row},{top - abs(top) / (row + 1)}\n" for row in range(1, 9))
            directory = folder / re.sub(r"\W", "_", f"run {name} {level} {seed}")
            write_run(directory, name, level, seed, score, "steps,seconds,training_return\n" + rows)
    return folder


def write_sweep(folder, levels=("Cheetah", "Hopper"), seeds=5, rows=200):
    """Clipped against trust-region PPO, with noisy curves that rise."""
    rng = np.random.default_rng(0)
    for rank, name in enumerate(["ppo", "ppo_trl"]):
        for place, level in enumerate(levels):
            for seed in range(seeds):
                top = 1000 * (place + 1) * (1 + 0.2 * rank + 0.1 * rng.normal())
                progress = np.arange(1, rows + 1) / rows
                columns = {
                    "steps": 2048 * np.arange(1, rows + 1),
                    "seconds": progress * rng.uniform(90, 110),
                    "training_return": top * (1 - np.exp(-4 * progress) + 0.05 * rng.normal(size=rows)),
                    "kl/raw": rng.lognormal(-3 - rank, 0.3, rows),
                }
                if rank:
                    columns["kl/projected"] = columns["kl/raw"].clip(max=0.015)
                    for part in ("mean", "cov"):
                        columns[f"{part}_bound_use/raw"] = rng.lognormal(0.5 - progress, 0.3)
                        columns[f"{part}_bound_use/projected"] = columns[f"{part}_bound_use/raw"].clip(max=1)
                lines = [",".join(map(str, row)) for row in zip(*columns.values(), strict=True)]
                text = "\n".join([",".join(columns), *lines, ""])
                write_run(folder / name / level / str(seed), name, level, seed, top, text, clipping=0.2 * (1 - rank))
    return folder
