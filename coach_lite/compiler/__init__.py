"""The fast path. Torch's private compiler and dispatcher APIs are used here and nowhere else."""
