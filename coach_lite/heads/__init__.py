"""Heads turn features into predictions, and score predictions against targets."""
