"""A head defined in the preset: it predicts the next observation, as an auxiliary task beside PPO."""

import torch

import coach_lite as cl


class DynamicsHeadParameters(cl.HeadParameters):
    path = "DynamicsHead"  # a class in this file


class DynamicsHead(cl.Head):
    def __init__(self, params, context):
        super().__init__(params, context)
        self.shape = (context.actions.choices[0], context.observations["observation"].size)
        self.output = self.layers(self.shape[0] * self.shape[1])

    def forward(self, features):
        return self.output(features).unflatten(-1, self.shape)  # one prediction for each action

    def loss(self, prediction, batch):
        taken = torch.take_along_dim(prediction, batch.choice[:, None, None], dim=1).squeeze(1)
        change = batch.next_observation["observation"] - batch.observation["observation"]
        return (taken - change).square().mean(-1)  # one loss for each row


graph_manager = cl.load_preset("ppo_clipped")
graph_manager.name = "custom_head"
network = graph_manager.agent_params.network_wrappers["main"]
network.use_separate_networks_per_head = False  # so that the new task shapes the features of the policy and the value
network.heads_parameters.append(DynamicsHeadParameters(loss_weight=0.5))
