"""Gymnasium environments, stepped in batches and checked."""
