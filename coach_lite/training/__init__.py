"""The loop, the learner, the compiler, checkpoints and metrics."""
