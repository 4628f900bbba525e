"""Callbacks that change settings, act with the present weights and save."""

import copy
import json
import pickle

import gymnasium
import numpy as np
import pytest
import torch
from storage.storage_cases import assert_same, checkpoints, elaborate, interrupt, rows, tiny, tiny_preset, train

import coach_lite as cl


class Steer(cl.Callback):
    """Calls `actions[steps](run)` at the row of those steps. 0 stands for the start of a new run."""

    def __init__(self, actions):
        self.actions = actions

    def on_start(self, run):
        self.run = run
        if not run.steps:
            self.on_metrics({"steps": 0})

    def on_metrics(self, row):
        if row["steps"] in self.actions:
            self.actions[row["steps"]](self.run)


def setting(path, value):
    return lambda run: run.set(path, value)


def weights(run):
    return torch.cat([weight.detach().flatten() for weight in run.trainer.agent.online.parameters()])


def final_state(graph_manager, out, actions=None, **launch):
    train(graph_manager, out, steer := Steer(actions or {}), **launch)
    return steer.run.trainer.policy.state_dict()


def same(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


def changes(run):
    return [json.loads(line) for line in (run / "changes.jsonl").read_text().splitlines()]


class SteeredHeadParameters(cl.HeadParameters):
    path = "SteeredHead"
    pull: float = 0.0
    twin: float = 0.0
    gain: float = 1.0
    width: float = 1.0
    limit: float = 1.0


class SteeredHead(cl.Head):
    def __init__(self, params, context):
        super().__init__(params, context)
        self.out = self.layers(1)
        self.pull, self.twin = cl.Scheduled(params.pull), cl.Scheduled(params.twin)
        self.gain, self.plain_gain = cl.Scheduled(params.gain), params.gain
        self.width, self.half_width = cl.Scheduled(params.width), params.width / 2
        self.limit = cl.Scheduled(params.limit)

    def forward(self, features):
        return self.out(features).squeeze(-1)

    def loss(self, prediction, batch):
        target = self.pull() - 2 * self.twin() + self.gain() + self.plain_gain + self.params.gain
        return (prediction - target).square()


def with_own_head(**settings):
    graph_manager = tiny()
    graph_manager.agent_params.network_wrappers["main"].heads_parameters.append(SteeredHeadParameters(**settings))
    return graph_manager


def with_return_filter():
    graph_manager = tiny()
    graph_manager.agent_params.input_filter = cl.InputFilter()
    graph_manager.agent_params.input_filter.add_reward_filter("scale", cl.ReturnNormalizationFilter())
    return graph_manager


@pytest.mark.parametrize("eager", [True, pytest.param(False, marks=[pytest.mark.slow, pytest.mark.exhaustive])])
def test_a_learning_rate_of_zero_stops_the_weights_from_the_next_step(tmp_path, eager):
    seen = {}

    def freeze(run):
        run.set("main.learning_rate", 0)
        seen["frozen"] = weights(run)

    steer = Steer({0: lambda run: seen.update(first=weights(run)), 46: freeze})
    listener = train(tiny(), tmp_path, steer, eager=eager)
    assert (weights(steer.run) - seen["frozen"]).abs().max() == 0 < (seen["frozen"] - seen["first"]).abs().max()
    assert not listener.said("slower")


@pytest.mark.parametrize(
    ("make", "path", "value"),
    [
        (with_return_filter, "discount", 0.5),
        (tiny, "l2_regularization", 0.5),
        (tiny, "learning_rate", cl.LinearSchedule(1e-2, 0)),
        (tiny, "epsilon_schedule", 0.0),
        (with_own_head, "pull", 3.0),
        (with_own_head, "gain", -5.0),
        (lambda: with_own_head(rescale_gradient_from_head_by_factor=0), "1.rescale_gradient_from_head_by_factor", 1),
        (lambda: with_own_head(num_output_head_copies=2), "twin", 3.0),
        (lambda: tiny_preset("ppo_trl"), "mean_bound", 1e-9),
        (lambda: tiny_preset("ppo_clipped"), "beta_entropy", 0.5),
        (lambda: tiny_preset("rainbow"), "memory.beta", 0.0),
        (lambda: tiny_preset("sac"), "target_entropy", 30.0),
        (lambda: tiny_preset("ddpg"), "policy_noise", 0.3),
        (lambda: tiny_preset("td3"), "rate_for_copying_weights_to_target", 0.9),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_setting_at_the_start_equals_starting_with_the_setting(tmp_path, make, path, value):
    steered = final_state(make(), tmp_path / "steered", {0: setting(path, value)})
    assert same(steered, final_state(make().override({path: value}), tmp_path / "given"))
    assert not same(steered, final_state(make(), tmp_path / "unchanged"))


@pytest.mark.slow
def test_a_compiled_run_takes_up_a_term_that_was_left_out(tmp_path):
    actions = {46: setting("l2_regularization", 50.0)}
    eager, compiled = (final_state(tiny(), tmp_path / str(way), actions, eager=way) for way in (True, False))
    torch.testing.assert_close(compiled, eager, atol=1e-5, rtol=1e-4)
    with pytest.raises(AssertionError):
        torch.testing.assert_close(compiled, final_state(tiny(), tmp_path / "unchanged"), atol=1e-5, rtol=1e-4)


def test_target_copies_follow(tmp_path):
    train(with_own_head(), tmp_path, steer := Steer({26: setting("gain", 4.0), 46: setting("gain", 7.0)}))
    heads = [part for part in steer.run.trainer.agent.modules() if isinstance(part, SteeredHead)]
    assert [(float(head.gain()), head.plain_gain, head.params.gain) for head in heads] == [(7, 7, 7)] * 2


@pytest.mark.parametrize(
    ("make", "path", "value", "cause"),
    [
        (tiny, "discount", 1.5, "agent_params.algorithm.discount: Input should be between 0 and 1"),
        (tiny, "learning_rate", float("nan"), "main.learning_rate: Input should be"),
        (tiny, "learning_rate", cl.ExponentialSchedule(1e-3, 1e-4, 2), "never takes"),
        (tiny, "learning_rat", 0.1, "Did you mean 'learning_rate'"),
        (tiny, "algorithm.discont", 0.1, "Did you mean 'discount'"),
        (tiny, "batch_size", 4, "batch_size cannot change during a run: it is read once"),
        (tiny, "adam_optimizer_beta1", 0.5, "it is read once"),
        (tiny, "improve_steps", 1000, "it is read once"),
        (tiny, "clip_gradients", 1.0, "the run started with None"),
        (tiny, "rescale_gradient_from_head_by_factor", 0.5, "the run started with 1.0"),
        (tiny, "epsilon_schedule.final_value", 0.5, "Set the whole schedule"),
        (tiny, "num_envs", 4, "run.call_environments"),
        (tiny, "huber_loss_interval", 2.0, "has no effect"),
        (with_own_head, "width", 3.0, "half_width was worked out from it"),
        (lambda: tiny_preset("sac"), "learning_rate", 0.1, r"(?s)policy.learning_rate.*q.learning_rate"),
        (lambda: tiny_preset("ppo_clipped"), "target_kl_divergence", 0.1, "use_kl_regularization is False"),
        (lambda: tiny_preset("ppo_clipped"), "clip_likelihood_ratio_using_epsilon", None, "None would change"),
    ],
    ids=lambda item: item if isinstance(item, str) and " " not in item else "",
)
def test_a_change_that_cannot_take_effect_is_refused_and_changes_nothing(tmp_path, make, path, value, cause):
    def attempt(run):
        with pytest.raises(cl.InputError, match=cause):
            run.set(path, value)
        assert run.params == make().revalidated()

    assert same(final_state(make(), tmp_path / "tried", {0: attempt}), final_state(make(), tmp_path / "unchanged"))
    assert not (tmp_path / "tried" / "changes.jsonl").exists()


def test_a_component_can_refuse_any_later_value(tmp_path, monkeypatch):
    def settings_changed(head):
        if head.limit() > 5:
            raise head.params.error("limit", "is too high.")

    def attempt(run):
        run.set("limit", 4.0)
        with pytest.raises(cl.InputError, match=r"heads_parameters\.1\.limit: is too high"):
            run.set("limit", 6.0)

    monkeypatch.setattr(SteeredHead, "settings_changed", settings_changed, raising=False)
    train(with_own_head(), tmp_path, steer := Steer({26: attempt}))
    heads = [part for part in steer.run.trainer.agent.modules() if isinstance(part, SteeredHead)]
    assert [(float(head.limit()), head.params.limit) for head in heads] == [(4, 4)] * 2


def test_the_kl_projection_follows_every_change_of_its_bound(tmp_path):
    def widen(run):
        projection = run.trainer.agent.policy.head.projection
        for bound, steps in ((9e-4, 2), (0.4, 5), (0.05, 3)):
            run.set("cov_bound", bound)
            assert projection.newton_steps == steps
        with pytest.raises(cl.InputError, match="cov_bound: the KL projection is accurate from"):
            run.set("cov_bound", 0.6)
        assert projection.newton_steps == 3 and projection.cov_bound(torch.float64) == 0.05

    train(tiny_preset("ppo_trl"), tmp_path, Steer({0: widen}))


def test_no_later_change_makes_the_ornstein_uhlenbeck_process_overshoot(tmp_path):
    def quicken(run):
        run.set("theta", 0.2)
        with pytest.raises(cl.InputError, match="theta: times dt must be at most 1"):
            run.set("theta", 1000.0)

    train(tiny_preset("ddpg"), tmp_path, Steer({0: quicken}))


def test_a_setting_that_stood_in_for_another_lets_go_of_it(tmp_path):
    def change(run):
        exploration = run.trainer.agent.exploration
        run.set("temperature_schedule", 2.0)
        assert exploration.evaluation_temperature() == 2
        run.set("evaluation_temperature", 0.5)
        run.set("temperature_schedule", 3.0)
        assert (exploration.temperature(), exploration.evaluation_temperature()) == (3, 0.5)

    train(tiny(cl.DQNAgentParameters(exploration=cl.BoltzmannParameters())), tmp_path, Steer({26: change}))
    assert len(changes(tmp_path)) == 3


def test_run_params_show_the_present_values_and_refuse_every_write(tmp_path):
    kept = {}

    def check(run):
        network, agent = kept["network"], run.params.agent_params
        run.set("learning_rate", np.float32(0.5))
        assert network.learning_rate == 0.5 and isinstance(network, cl.NetworkParameters)
        for write in (
            lambda: setattr(network, "learning_rate", 0.0),
            lambda: delattr(network, "learning_rate"),
            lambda: setattr(network.heads_parameters[0], "loss_weight", 0.0),
            lambda: network.heads_parameters.append(cl.QHeadParameters()),
            lambda: agent.network_wrappers.update(other=network),
            lambda: run.params.env_params.additional_simulator_parameters.__setitem__("length", 1),
            lambda: agent.pre_network_filter.add_reward_filter("clip", cl.RewardClippingFilter(-1, 1)),
            lambda: setattr(dict(agent.walk())["algorithm"], "discount", 0.0),
            lambda: setattr(dict(agent)["algorithm"], "discount", 0.0),
        ):
            with pytest.raises(cl.InputError, match=r"Use run\.set"):
                write()
        for own in (copy.deepcopy(network), copy.copy(network), pickle.loads(pickle.dumps(network))):
            own.learning_rate = 0.1
        assert json.loads(run.params.model_dump_json()) == json.loads(
            tiny().override({"learning_rate": 0.5}).model_dump_json()
        )

    keep = lambda run: kept.update(network=run.params.agent_params.network_wrappers["main"])  # noqa: E731
    train(tiny(), tmp_path, Steer({0: keep, 26: check}))
    assert len(changes(tmp_path)) == 1


STORY = {
    26: setting("discount", 0.5),
    36: setting("learning_rate", cl.LinearSchedule(1e-2, 0)),
    46: lambda run: [run.set("l2_regularization", value) for value in (0.3, 0.3, 0.0)],
    56: setting("epsilon_schedule", 0.9),
}


def test_changes_are_logged(tmp_path):
    train(with_return_filter(), tmp_path, Steer(STORY))
    logged = changes(tmp_path)
    assert logged[0] == {"steps": 26, "setting": "agent_params.algorithm.discount", "value": 0.5}
    assert [change["steps"] for change in logged] == [26, 36, 46, 46, 56]
    assert logged[1]["value"]["type"] == "LinearSchedule"
    discounts = {int(row["steps"]): row["setting/algorithm.discount"] for row in rows(tmp_path)}
    assert (discounts[26], discounts[36], discounts[96]) == ("", "0.5", "0.5")
    assert json.loads((tmp_path / "parameters.json").read_text())["agent_params"]["algorithm"]["discount"] == 0.99


def test_changes_survive_a_resume_without_the_callback(tmp_path):
    train(with_return_filter(), tmp_path / "whole", Steer(STORY))
    with pytest.raises(cl.RunError, match="and saved"):
        train(with_return_filter(), tmp_path / "broken", Steer(STORY | {66: lambda run: run.interrupt("enough")}))
    interrupt(with_return_filter(), tmp_path / "broken", 80)
    resumed = train(with_return_filter(), tmp_path / "broken", steer := Steer({}), resume=True)
    assert_same(tmp_path / "broken", tmp_path / "whole")
    assert changes(tmp_path / "broken") == changes(tmp_path / "whole")
    assert steer.run.params.agent_params.algorithm.discount == 0.5 and resumed.said("discount keeps the value")
    assert (
        json.loads((tmp_path / "broken/parameters.json").read_text())["agent_params"]["algorithm"]["discount"] == 0.99
    )


def test_changes_after_the_checkpoint_leave_the_log(tmp_path):
    def poison(run):
        run.trainer.memory.columns["reward"].fill_(float("nan"))

    actions = {26: lambda run: (run.save(), run.set("discount", 0.5)), 36: setting("discount", 0.1), 46: poison}
    with pytest.raises(cl.RunError, match="diverged"):
        train(tiny(), tmp_path, Steer(actions))
    train(tiny(), tmp_path, steer := Steer({}), resume=True)
    assert [change["value"] for change in changes(tmp_path)] == [0.5]
    assert steer.run.params.agent_params.algorithm.discount == 0.5


@pytest.mark.parametrize("checkpoint", ["last", "best"])
def test_saved_policies_have_the_changed_values(tmp_path, checkpoint):
    graph_manager = tiny().override({"evaluation_epsilon": 0})
    train(graph_manager, tmp_path / "steered", Steer({26: setting("evaluation_epsilon", 1.0)}))
    train(graph_manager.override({"evaluation_epsilon": 1}), tmp_path / "given")
    exploration = cl.load_policy(tmp_path / "steered", checkpoint).module.agent.exploration
    assert exploration.evaluation_epsilon() == 1 and not exploration.evaluation_epsilon.always_zero
    steered, given = (cl.evaluate(tmp_path / name, checkpoint=checkpoint)["returns"] for name in ("steered", "given"))
    assert steered == given


def test_the_run_policy_acts_with_the_present_weights_and_disturbs_nothing(tmp_path):
    generator, seen = np.random.default_rng(0), {}
    observation = {
        "place": generator.normal(1000, 1, (3, 3)).astype(np.float32),
        "mood": np.array([-1, 0, 1]),
        "action_mask": np.ones((3, 9), np.int8),
    }

    class Ask(cl.Callback):
        def on_start(self, run):
            self.run, self.policy = run, run.policy

        def on_metrics(self, row):
            self.policy.reset()
            actions = [self.policy.act(observation)["rest"][0] for _ in range(55)]
            seen[self.run.save().name] = actions[-1]

    graph_manager = elaborate().override({"checkpoints_to_keep": None})
    train(graph_manager, tmp_path / "asked", Ask())
    train(graph_manager, tmp_path / "whole")
    assert_same(tmp_path / "asked", tmp_path / "whole")
    for name, action in seen.items():
        policy = cl.load_policy(tmp_path / "asked", name)
        np.testing.assert_allclose([policy.act(observation)["rest"][0] for _ in range(55)][-1], action, rtol=1e-5)
    first, *_, last = seen.values()
    assert not np.allclose(first, last)


def test_a_save_at_the_start_and_a_second_save_of_one_step(tmp_path):
    def save_twice(run):
        run.save()
        run.set("discount", 0.5)
        assert run.save().name == "step_000000000000"
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(tiny(), tmp_path / "saved", Steer({0: save_twice}))
    (folder,) = (tmp_path / "saved" / "checkpoints").iterdir()
    folder.rename(folder.with_name(f".{folder.name}.replaced"))  # as a kill during the second save can leave it
    assert train(tiny(), tmp_path / "saved", resume=True).said("Resuming at step 0")
    train(tiny(), tmp_path / "whole", Steer({0: setting("discount", 0.5)}))
    assert_same(tmp_path / "saved", tmp_path / "whole")


def test_a_stop_after_a_save_is_kept(tmp_path):
    class SaveAndStop(Steer):
        def on_metrics(self, row):
            return bool(row["steps"] and self.run.save())

    train(tiny(), tmp_path, SaveAndStop({}))
    (tmp_path / "result.json").unlink()
    assert train(tiny(), tmp_path, resume=True).result["steps"] == 26


class Course(gymnasium.Env):
    """Its reward is its difficulty."""

    observation_space, action_space = gymnasium.spaces.Box(-1, 1, (2,)), gymnasium.spaces.Discrete(2)
    difficulty = 0.0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.full(2, self.time / 4, np.float32), self.difficulty, False, self.time == 4, {}

    def harden(self, by, *, times=1):
        self.difficulty += by * times
        return self.difficulty


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_a_call_reaches_every_environment_and_survives_a_resume(tmp_path, workers):
    def harden(run):
        assert run.call_environments("harden", 0.5, times=2) == [1, 1]

    graph_manager = tiny(level=Course, num_workers=workers).override({"num_evaluation_envs": 2})
    whole = train(graph_manager, tmp_path / "whole", Steer({26: harden}))
    assert whole.rows[-1]["training_return"] == 4 and whole.result["evaluation_return"] == 0
    with pytest.raises(cl.RunError, match="and saved"):
        train(graph_manager, tmp_path / "broken", Steer({26: harden, 46: lambda run: run.interrupt("enough")}))
    train(graph_manager, tmp_path / "broken", resume=True)
    assert_same(tmp_path / "broken", tmp_path / "whole")
    logged = {"steps": 26, "call": "harden", "arguments": [0.5], "keywords": {"times": 2}}
    assert changes(tmp_path / "broken") == [logged]


def test_a_call_with_a_secret_is_refused_and_reaches_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(Course, "log_in", lambda env, api_key: None, raising=False)
    key = "steering-test-Zq83hTk2Lm"
    with pytest.raises(cl.InputError, match="cannot call 'log_in' with a secret"):
        train(tiny(level=Course), tmp_path, Steer({26: lambda run: run.call_environments("log_in", api_key=key)}))
    logs = [path for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".py"]
    assert checkpoints(tmp_path) and not any(key.encode() in path.read_bytes() for path in logs)


def test_a_run_on_logged_data_refuses_calls_and_a_discount_that_its_estimates_use(tmp_path):
    def attempt(run):
        with pytest.raises(cl.InputError, match="has no training environments"):
            run.call_environments("harden")
        with pytest.raises(cl.InputError, match="estimates from held-out episodes"):
            run.set("discount", 0.5)

    settings = {"load_memory_from_file_path.steps": 400, "max_size.1": 1000}
    train(tiny_preset("ddqn_bcq").override(settings), tmp_path, Steer({0: attempt}))


def test_checkpoints_every_so_many_steps(tmp_path):
    train(tiny().override({"checkpoint_save_steps": 13, "checkpoints_to_keep": None}), tmp_path)
    assert [int(path.name[5:]) for path in checkpoints(tmp_path)] == [14, 26, 40, 52, 66, 78, 92, 96]


def test_steering_after_the_end_is_refused(tmp_path):
    train(tiny(), tmp_path, steer := Steer({}))
    with pytest.raises(cl.RunError, match="after the run had ended"):
        steer.run.set("discount", 0.5)
    assert steer.run.policy.act(np.zeros(4, np.float32)) in (0, 1)


def test_steps_are_checked_after_every_turn_of_a_callback(tmp_path):
    events = []

    class Watch(cl.Callback):
        def on_start(self, run):
            step = run.trainer.step
            run.trainer.step = lambda: (events.append("step"), step())
            run.trainer.check_steps = lambda *_: events.append("check")
            events.append("callback")

        def on_metrics(self, row):
            events.append("callback")

        on_message = on_metrics

    train(tiny(), tmp_path, Watch())
    assert "callback check step" in " ".join(events) and "callback step" not in " ".join(events)


def test_any_unambiguous_ending_names_a_setting():
    preset = cl.load_preset("sac")
    settings = {"discount": 0.5, "policy.learning_rate": 0.1, "additional_simulator_parameters.g": 3.0}
    changed = preset.override(settings)
    assert changed.agent_params.algorithm.discount == 0.5
    assert changed.agent_params.network_wrappers["policy"].learning_rate == 0.1
    assert changed.env_params.additional_simulator_parameters == {"g": 3.0}
    with pytest.raises(cl.InputError, match="could be any of these"):
        preset.override({"learning_rate": 0.1})
    with pytest.raises(cl.InputError, match="rate: no such setting"):
        preset.override({"rate": 0.1})


@pytest.mark.parametrize("preset", ["td7", "ppo_rnd", "dqn"])
def test_a_bare_batch_size_sets_that_of_every_network(preset):
    networks = cl.load_preset(preset).override({"batch_size": 24}).agent_params.network_wrappers
    assert {network.batch_size for network in networks.values()} == {24}
