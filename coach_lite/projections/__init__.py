"""Differentiable trust-region projections."""
