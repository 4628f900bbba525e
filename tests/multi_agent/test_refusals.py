"""Settings that do not fit the agents, and environments that break PettingZoo's rules, are refused by name."""

import numpy as np
import pytest
from gymnasium.spaces import Discrete
from harness import manager, trained
from scripted_games import Nim, Shifts, dqn, game, ppo

import coach_lite as cl


class Unlike(Shifts):
    def action_space(self, agent):
        return Discrete(3 if agent == "late" else 2)


@pytest.mark.parametrize(
    ("level", "agents", "settings", "message"),
    [
        (Shifts, {"*y": dqn()}, {}, "no pattern matches the agent 'late'"),
        (Shifts, {"*": dqn(), "l*": dqn()}, {}, r"both '\*' and 'l\*' match the agent 'late'"),
        (Shifts, {"*": dqn(), "red": dqn()}, {}, "'red' matches no agent"),
        (Unlike, {"*": dqn()}, {}, "unlike spaces. The agent 'late' has actions"),
        (Shifts, {"*": "random"}, {}, "no agent learns"),
        (Shifts, {"*": dqn()}, {"self_play": True}, "an instance of SelfPlayParameters"),
        (
            Shifts,
            {"*": dqn()},
            {"central_critic": True},
            "central_critic: has no effect, because no agent has a critic",
        ),
        (Shifts, {"*": dqn()}, {"separate_policies": ["late"]}, "'late' is not a key"),
        (Shifts, {"*": dqn()}, {"separate_policies": True, "agent_ids": False}, "no agents share a policy"),
        (Shifts, {"*": dqn()}, {"env": {"use_state_method": False}}, "no central critic or mixer"),
        (Shifts, {"*": dqn()}, {"env": {"ignored_observations": ["text"]}}, "no agent observes 'text'"),
        (Shifts, {"*": dqn()}, {"teams": ["*y"]}, "teams: no pattern matches the agent 'late'"),
        (Shifts, {"*": dqn()}, {"teams": ["*"], "self_play": cl.SelfPlayParameters()}, "needs two teams"),
        (Nim, {"*": dqn(cl.VDNAgentParameters)}, {}, "here they take turns"),
        (Shifts, {"*": dqn(cl.VDNAgentParameters)}, {"self_play": cl.SelfPlayParameters()}, "against each other"),
        (Shifts, {"*": ppo(cl.LagrangianPPOAgentParameters)}, {}, "not read in a run with several agents"),
        ("classic/tictactoe-v9", {"*": dqn()}, {}, "Did you mean 'classic/tictactoe-v3'"),
        ("coach_lite.environments.tasks.bit_flip:BitFlip", {"*": dqn()}, {}, "neither PettingZoo's ParallelEnv"),
    ],
)
def test_settings_that_do_not_fit(level, agents, settings, message):
    with pytest.raises(cl.InputError, match=message):
        trained(game(level, agents, **settings))


def test_each_kind_of_environment_names_the_manager_that_it_needs():
    with pytest.raises(cl.InputError, match="Use MultiAgentGraphManager"):
        cl.BasicRLGraphManager(agent_params=dqn(), env_params=cl.PettingZooEnvironment(Nim))
    with pytest.raises(cl.InputError, match="Use PettingZooEnvironment"):
        cl.MultiAgentGraphManager(agents_params={"*": dqn()}, env_params=cl.GymVectorEnvironment("CartPole-v1"))
    with pytest.raises(cl.InputError, match="use MultiAgentGraphManager"):
        trained(manager(dqn(), Nim))
    with pytest.raises(cl.InputError, match="Use it in a MultiAgentGraphManager"):
        trained(manager(dqn(cl.QMIXAgentParameters)))


def broken(change):
    class Broken(Shifts):
        def step(self, actions):
            result = list(super().step(actions))
            return change(self, *result) or result if self.time == 2 else result

    return Broken


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda env, o, r, te, tr, i: te.update(early=False), "'early': it has left `agents` without being terminated"),
        (lambda env, o, r, te, tr, i: env.agents.append("early"), "'early': its episode has ended, but it is still"),
        (lambda env, o, r, te, tr, i: env.agents.append("guest"), "'guest' is not in `possible_agents`"),
        (lambda env, o, r, te, tr, i: env.agents.append("late"), "'late': it is in `agents`, but has no observation"),
        (lambda env, o, r, te, tr, i: r.__delitem__("steady"), "'steady': it has acted, but is missing"),
        (lambda env, o, r, te, tr, i: r.update(late=1.0), "'late': it gets a reward while it is not in the game"),
        (lambda env, o, r, te, tr, i: r.update(steady=np.nan), "'steady': the reward is nan"),
        (lambda env, o, r, te, tr, i: o["steady"].fill(np.inf), "'steady': the observation 'observation' holds inf"),
        (lambda env, o, r, te, tr, i: o.update(steady=np.zeros(2)), "'steady': the observation 'observation'"),
        (lambda env, o, r, te, tr, i: (o, r, te, i), "must return .observations, rewards, terminations"),
    ],
)
def test_a_parallel_game_that_breaks_a_rule(change, message):
    with pytest.raises(cl.RunError, match=f"environment 0, step 2 of its episode: .*{message}"):
        trained(game(broken(change), {"*": dqn()}))


class KeepsRewards(Nim):
    def forget_reward(self, agent):
        pass


class EndsAtOnce(Nim):
    def step(self, action):
        super().step(action)
        self.agents = self.agents if self.left else []


class NeverLeaves(Nim):
    def _was_dead_step(self, action):
        self._clear_rewards()


@pytest.mark.parametrize(
    ("level", "message"),
    [
        (
            KeepsRewards,
            "'first': `last..` gives it a reward of -0.5, but its `rewards` since it last acted add up to -0.25",
        ),
        (EndsAtOnce, "'first': it has left `agents` without a last turn"),
        (NeverLeaves, "is still selected after its last turn"),
    ],
)
def test_a_game_of_turns_that_breaks_a_rule(level, message):
    with pytest.raises(cl.RunError, match=message):
        trained(game(level, {"*": dqn()}, arguments={"stones": 8, "fee": 0.25} if level is KeepsRewards else {}))


def takes_two(observation):
    return 1


def takes_three(observation, mask, agent):
    assert agent == "second" and mask.tolist() == observation["action_mask"].tolist()
    return 2


@pytest.mark.parametrize(("script", "message"), [(takes_two, "mask forbids"), (takes_three, "not in the action space")])
def test_a_script_may_only_choose_legal_actions(script, message):
    with pytest.raises(cl.RunError, match=f"the script {script.__name__} of the agent 'second': .*{message}"):
        trained(game(Nim, {"first": dqn(), "second": script}, arguments={"stones": 2}))
