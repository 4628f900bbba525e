"""Layers, embedders, middlewares and their assembly into network graphs."""
