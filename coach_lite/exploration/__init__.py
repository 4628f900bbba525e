"""Exploration policies turn predictions into actions."""
