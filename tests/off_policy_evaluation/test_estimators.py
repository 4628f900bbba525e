"""The estimators against hand-worked figures, and against a process whose values are known."""

from dataclasses import replace

import numpy as np
import pytest
from offline.offline_cases import DISCOUNT, GREEDY, LOGGING, exact_values, simulate

import coach_lite as cl
from coach_lite.off_policy_evaluation import estimators
from coach_lite.off_policy_evaluation.estimates import QUANTITIES, OffPolicyEvaluation, as_metrics, as_text


def estimated(data, epsilon=0.0, discount=DISCOUNT):
    evaluation = OffPolicyEvaluation(*data.split(0.5), discount, epsilon)
    return evaluation.estimate(lambda part: GREEDY[part.observation["observation"]], "the table")


def truth(epsilon=0.0):
    return exact_values(np.eye(2)[GREEDY] * (1 - epsilon) + epsilon / 2)


def test_worked_example():
    steps = estimators.Steps(np.array([2, 1]), reward=np.array([1.0, 2, 4]), ratio=np.array([2.0, 0.5, 3]))
    model = estimators.Predictions(taken=np.array([2.0, 1, 3]), expected=np.array([1.0, 3, 2]))
    weighted = estimators.weighted_importance_sampling(steps, 0.5)
    assert estimators.inverse_propensity(steps).value == pytest.approx((2 + 1 + 12) / 3)
    assert estimators.direct_method(steps.lengths, model, np.zeros(2)).value == pytest.approx(2)
    assert estimators.doubly_robust(steps, model).value == pytest.approx((-1 + 3.5 + 5) / 3)
    first = 1 + 2 * (1 + 0.5 * 3.5 - 2)
    assert estimators.sequential_doubly_robust(steps, model, 0.5).value == pytest.approx((first + 5) / 2)
    assert (weighted.value, weighted.effective_sample_size) == pytest.approx(((1 * 2 + 3 * 4) / 4, 16 / 10))
    assert weighted.low is None


def test_long_episodes_do_not_overflow_the_weights():
    steps = estimators.Steps(np.array([2000, 2000]), np.repeat([0.0, 1.0], 2000), np.full(4000, 2.0))
    assert estimators.weighted_importance_sampling(steps, 1.0).value == pytest.approx(1000)


def test_the_weighted_interval_allows_for_episodes_that_the_log_lacks():
    """Each step pays 1, doubles the weight or zeroes it, and is the last with chance 0.3: the variance is infinite."""
    figures = []
    for random in map(np.random.default_rng, range(60)):
        lengths = random.geometric(0.3, 400)
        steps = estimators.Steps(lengths, np.ones(lengths.sum()), 2.0 * random.integers(2, size=lengths.sum()))
        figures.append(estimators.weighted_importance_sampling(steps, 0.9))
    covered = [figure.low <= 1 / (1 - 0.7 * 0.9) <= figure.high for figure in figures if figure.low is not None]
    assert len(covered) > 20 and np.mean(covered) > 0.85


@pytest.mark.parametrize("epsilon", [0.0, 0.4])
def test_estimates_converge(epsilon):
    few, many = (estimated(simulate(episodes, 1), epsilon)["estimates"] for episodes in (400, 40_000))
    for name, quantity in QUANTITIES.items():
        assert many[name]["value"] == pytest.approx(truth(epsilon)[quantity], abs=0.04), name
        assert many[name]["high"] - many[name]["low"] < (few[name]["high"] - few[name]["low"]) / 4, name
        assert abs(truth(epsilon)[quantity] - exact_values(LOGGING)[quantity]) > 0.1  # ignoring the policy would fail


@pytest.mark.slow
@pytest.mark.exhaustive
def test_intervals_cover_the_truth():
    repeats = [estimated(simulate(1000, seed))["estimates"] for seed in range(300)]
    covered = {
        name: np.mean([each[name]["low"] <= truth()[quantity] <= each[name]["high"] for each in repeats])
        for name, quantity in QUANTITIES.items()
    }
    assert all(0.915 <= share <= 0.98 for share in covered.values()), covered


def test_fitted_values_make_the_sequential_estimate_the_tighter_one():
    found = estimated(simulate(4000, 0))["estimates"]
    width = {name: entry["high"] - entry["low"] for name, entry in found.items()}
    assert width["sequential_doubly_robust"] < width["weighted_importance_sampling"]
    assert width["doubly_robust"] < width["inverse_propensity"]


def test_missing_inputs_are_refused():
    data = simulate(200, 0)
    found = estimated(replace(data, probability=None, all_probabilities=None))
    assert [name for name, entry in found["estimates"].items() if "value" in entry] == ["direct_method"]
    assert "refused: the data has no action probabilities" in as_text(found)
    assert not any("return" in name for name in as_metrics(found))

    always_first = replace(data, action=data.action * 0, probability=np.ones(len(data)), all_probabilities=None)
    found = estimated(always_first)["estimates"]
    assert "no example" in found["direct_method"]["refused"]
    assert all("never would" in entry["refused"] for name, entry in found.items() if name != "direct_method")
    with pytest.raises(cl.InputError, match="held out"):
        OffPolicyEvaluation(*data.split(1), DISCOUNT)


def test_the_text_names_the_policy_and_the_quantities():
    text = as_text(estimated(simulate(200, 0), 0.25))
    for words in ("the table, with a random action with probability 0.25", "One-step reward", "discounted by 0.9"):
        assert words in text
    assert text.count("95% interval") == 5 and text.count("effective sample size") == 4
