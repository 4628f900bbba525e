"""Runs coach_lite and its peers in turn on the same work, and prints medians as a Markdown table."""

import argparse
import dataclasses
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from workloads import WORKLOADS


def measure(library, name, device, threads):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, Path(__file__).resolve().with_name("measure.py"), library, name, device, threads]
        done = subprocess.run([*map(str, command), str(time.time())], cwd=folder, capture_output=True, text=True)
    if done.returncode or "eagerly" in done.stdout:
        sys.exit(f"{library} failed on {name}:\n{done.stdout}{done.stderr}")
    result = json.loads(done.stdout.splitlines()[-1])
    print(f"{name}, {library}, threads {threads or 'auto'}: {result}", file=sys.stderr, flush=True)
    return result


def measure_peer(peer, name, options):
    """The first repeat tries each thread count, and the others use the best."""
    counts = [1] if options.device == "cuda" else sorted({1, min(len(os.sched_getaffinity(0)), 8)})
    trials = {threads: measure(peer, name, options.device, threads) for threads in counts}
    best = max(trials, key=lambda threads: trials[threads]["speed"])
    return best, [trials[best], *(measure(peer, name, options.device, best) for _ in range(options.repeats - 1))]


def medians(results):
    return {key: statistics.median(result[key] for result in results) for key in results[0]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"default: all of {', '.join(WORKLOADS)}")
    parser.add_argument("--peers", nargs="*", default=["sb3", "sbx", "torchrl"], choices=["sb3", "sbx", "torchrl"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(unknown)}")
    lines = ["| work | library | steps/s | coach_lite's ratio | start-up, s | peak memory, MB |", "|---" * 6 + "|"]
    peer_results = {}
    for name in options.workloads or WORKLOADS:
        work = WORKLOADS[name]
        ours = medians([measure("coach_lite", name, options.device, 0) for _ in range(options.repeats)])
        rows = {"coach_lite": ours}
        for peer in (peer for peer in work.peers if peer in options.peers):
            # No peer has a trust-region PPO, so its clipped PPO stands against both of ours.
            key = peer, dataclasses.replace(work, algorithm=work.algorithm.removesuffix("_trl"))
            threads, results = peer_results[key] = peer_results.get(key) or measure_peer(peer, name, options)
            rows[f"{peer} ({threads} thread{'s' * (threads > 1)})"] = medians(results)
        for library, row in rows.items():
            ratio = "" if row is ours else f"{ours['speed'] / row['speed']:.1f}"
            cells = [name, library, f"{row['speed']:,.0f}", ratio, f"{row['start_up']:.1f}", f"{row['memory']:,.0f}"]
            lines.append(f"| {' | '.join(cells)} |")
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
