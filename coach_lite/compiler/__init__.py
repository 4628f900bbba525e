"""The fast path: records steps, and compiles or replays them. It knows nothing of reinforcement learning."""
