"""Tiny runs, ways to interrupt them, and what two runs must share to count as the same."""

import csv
import json
import signal

import gymnasium
import numpy as np
import typer
from harness import manager, shrunk
from safetensors.numpy import load_file
from typer.testing import CliRunner

import coach_lite as cl

LAUNCH = {"eager": True, "quiet": True, "threads": 1, "device": "cpu"}


def tiny(agent=None, level="CartPole-v1", steps=96, num_envs=2, **env_settings):
    agent = shrunk(agent or cl.DQNAgentParameters(), width=8)
    heatup = 0 if agent.component().on_policy else 16
    return often(manager(agent, level, steps - heatup, num_envs, heatup, **env_settings))


def often(graph_manager):
    """With a row every 10 steps, a short evaluation every 32, and a checkpoint only when it stops."""
    schedule = graph_manager.schedule_params
    schedule.steps_between_evaluation_periods = type(schedule.improve_steps)(32)
    schedule.evaluation_steps = cl.EnvironmentEpisodes(1)
    schedule.final_evaluation_episodes, schedule.max_evaluation_episode_steps = 1, 12
    graph_manager.vis_params.steps_between_metrics = 10
    return graph_manager


_LIMITS = {
    "batch_size": 16,
    "sequence_length": 4,
    "number_of_lstm_cells": 8,
    "optimization_epochs": 2,
    "num_consecutive_training_steps": 1,
    "apply_gradients_every_x_episodes": 1,
    "num_transitions_to_start_replay": 32,
    "dnd_size": 100,
    "n_step": 4,
    "num_predicted_steps_ahead": 3,
}


def tiny_preset(name):
    """A shipped preset at a size that takes a moment, with episodes that end at odd steps."""
    preset = cl.load_preset(name)
    agents = preset.learners().values()
    on_policy = any(agent.component().on_policy for agent in agents)
    limits = _LIMITS | {"num_steps_between_gradient_updates": 30 if name == "policy_gradients" else 4}
    for part in [part for agent in agents for _, part in agent.walk()]:
        for field, value in list(part):
            if field in limits and value is not None:
                setattr(part, field, min(value, limits[field]))
            elif field == "num_consecutive_playing_steps" and isinstance(value, cl.EnvironmentSteps):
                setattr(part, field, cl.EnvironmentSteps(32 if on_policy else 8))
            elif field == "max_size":
                part.max_size = (value[0], 60)  # so that the ring wraps
            elif field == "units" and value > 8:
                part.units = 8
    if isinstance(preset, cl.BatchRLGraphManager):
        preset.agent_params.memory.load_memory_from_file_path.steps = 60
        algorithm = preset.agent_params.algorithm
        algorithm.num_consecutive_playing_steps = type(algorithm)().num_consecutive_playing_steps
        return often(preset.override(steps=96))
    settings = {"env_params.num_envs": 2, "env_params.max_episode_steps": 13}
    if hasattr(preset.env_params, "num_workers"):
        settings["env_params.num_workers"] = 0
    if isinstance(preset, cl.MultiAgentGraphManager):
        del settings["env_params.max_episode_steps"]
    settings["schedule_params.heatup_steps"] = cl.EnvironmentSteps(0 if on_policy else 32)
    return often(preset.override(settings, steps=96))


class Listener(cl.Callback):
    def __init__(self):
        self.messages, self.rows, self.results = [], [], []

    def on_message(self, text):
        self.messages.append(text)

    def on_metrics(self, row):
        self.rows.append(row)

    def on_end(self, result):
        self.results.append(result)

    def said(self, words):
        return any(words in message for message in self.messages)


class At(cl.Callback):
    """Calls `action(run)` after the step that reaches `steps`."""

    def __init__(self, steps, action):
        self.steps, self.action = steps, action

    def on_start(self, run):
        step = run.trainer.step

        def step_then_act():
            before = run.steps
            step()
            if before < self.steps <= run.steps:
                self.action(run)

        run.trainer.step = step_then_act


def command(function, *arguments):
    """What a command prints."""
    app = typer.Typer()
    app.command()(function)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


class Crash(BaseException):
    """Ends a run with no chance to save."""


def crash(*ignored, **also_ignored):
    raise Crash


def train(graph_manager, out, *callbacks, **launch):
    listener = Listener()
    listener.result = graph_manager.improve(out, callbacks=[listener, *callbacks], **LAUNCH | launch)
    return listener


def interrupt(graph_manager, out, steps, number=signal.SIGTERM, **launch):
    try:
        train(graph_manager, out, At(steps, lambda run: signal.raise_signal(number)), resume=True, **launch)
    except cl.RunError as error:
        if "and saved" not in str(error):
            raise
    else:
        raise AssertionError("the run went on")


def checkpoints(run, kind="step"):
    return sorted((run / "checkpoints").glob(f"{kind}_*"))


def rows(run):
    with (run / "metrics.csv").open() as file:
        return [{k: v for k, v in row.items() if "second" not in k} for row in csv.DictReader(file)]


def outcome(run):
    """All that a finished run leaves, timings aside."""
    last, result = checkpoints(run)[-1], json.loads((run / "result.json").read_text())
    files = [file for folder in (last, *checkpoints(run, "best")) for file in folder.glob("*.safetensors")]
    found = {
        f"{file.parent.name}/{file.stem}/{name}": array.tobytes()
        for file in files
        for name, array in load_file(file).items()
    }
    found["random"] = json.loads((last / "state.json").read_text())["trainer"]["random"]
    return found | {"rows": rows(run), "result": {k: v for k, v in result.items() if "second" not in k}}


def assert_same(run, reference):
    found, expected = outcome(run), outcome(reference)
    assert [name for name in found | expected if found.get(name) != expected.get(name)] == []


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


class Nested(gymnasium.Env):
    """Nested observations far from zero, a mask, and nested actions that do not start at zero."""

    spaces = gymnasium.spaces
    observation_space = spaces.Dict(
        {
            "place": spaces.Box(-np.inf, np.inf, (3,)),
            "mood": spaces.Discrete(3, start=-1),
            "action_mask": spaces.MultiBinary(9),
        }
    )
    action_space = spaces.Dict(
        {
            "gear": spaces.Discrete(4, start=10),
            "rest": spaces.Tuple([spaces.Box(2.0, 50.0, (2,)), spaces.MultiDiscrete([2, 3], start=[-5, 1])]),
        }
    )

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def observe(self):
        mask = self.np_random.integers(0, 2, 9).astype(np.int8)
        mask[[self.np_random.integers(4), 4 + self.np_random.integers(2), 6 + self.np_random.integers(3)]] = 1
        place = self.np_random.normal(1000, 1, 3).astype(np.float32)
        return {"place": place, "mood": int(self.np_random.integers(-1, 2)), "action_mask": mask}

    def step(self, action):
        assert self.action_space.contains(action)
        self.time += 1
        return self.observe(), float(action["gear"] + action["rest"][0].sum()) / 50, self.time == 7, False, {}


def elaborate():
    """Recurrent PPO on `Nested`, with normalised and stacked observations."""
    agent = cl.ClippedPPOAgentParameters()
    lstm = cl.LSTMMiddlewareParameters(number_of_lstm_cells=8, sequence_length=4)
    agent.network_wrappers["main"].middleware_parameters = lstm
    agent.network_wrappers["main"].learning_rate = 0.02
    agent.input_filter = cl.InputFilter()
    agent.input_filter.add_observation_filter("place", "normalize", cl.ObservationNormalizationFilter())
    agent.input_filter.add_observation_filter("place", "stack", cl.ObservationStackingFilter(stack_size=2))
    return tiny(agent, Nested)
