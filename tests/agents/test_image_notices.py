import gymnasium
import numpy as np
import pytest

import coach_lite as cl
from coach_lite.agents.base import AgentContext
from coach_lite.spaces import Spaces, flatten_space


def notices(shape, dtype, scheme):
    observations = flatten_space(gymnasium.spaces.Box(0, 255, shape, dtype), "observation")
    spaces = Spaces(observations, flatten_space(gymnasium.spaces.Discrete(2), "action"))
    agent = cl.TrustRegionPPOAgentParameters()
    agent.network_wrappers["main"].input_embedders_parameters["observation"].scheme = scheme
    return agent.build(AgentContext(spaces.observations, spaces.actions, 1)).notices


@pytest.mark.parametrize(("shape", "dtype"), [((36, 40), np.uint8), ((36, 40, 3), np.uint8), ((3, 40, 36), np.float32)])
def test_a_flattened_picture_is_named_until_it_is_convolved(shape, dtype):
    assert "reads the image 'observation' as one flat vector" in notices(shape, dtype, [cl.Dense(4)])[0]
    assert not notices(shape, dtype, "Medium")


@pytest.mark.parametrize(("shape", "dtype"), [((7, 7, 3), np.uint8), ((40, 40), np.float32), ((4000,), np.uint8)])
def test_grids_tables_and_vectors_are_no_pictures(shape, dtype):
    assert not notices(shape, dtype, [cl.Dense(4)])
