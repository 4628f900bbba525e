"""Transforms of observations, rewards and actions that live inside the policy."""
