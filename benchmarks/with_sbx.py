"""A workload in SBX. XLA sizes its thread pool from the cores that the process may use."""

import os

import with_sb3


def train(work, clock, device, threads):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    os.environ["JAX_PLATFORMS"] = device
    with_sb3.train(work, clock, "cpu", threads, library="sbx")
