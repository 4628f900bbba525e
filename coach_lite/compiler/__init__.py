"""The fast path. Torch's private APIs are used in this package and nowhere else."""
