"""Hierarchies: learning units of which each sets the goals of the one below."""
