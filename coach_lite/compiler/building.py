"""The process that turns recordings into libraries with AOTInductor. Its arguments are folders with a job in each."""

import json
import multiprocessing
import shutil
import sys
from pathlib import Path

import torch
import torch._inductor.compile_fx  # imported once, before the workers fork
from torch.fx.experimental.proxy_tensor import make_fx

from .cpu import JOB, LIBRARY
from .recording import define_step
from .rewrites import REWRITES


def build(folder: Path) -> None:
    job = json.loads((folder / JOB).read_text())
    torch.set_num_threads(job["threads"])
    inputs = tuple(torch.empty(shape, dtype=getattr(torch, dtype)) for shape, dtype in job["signature"])
    with torch.no_grad():
        graph = make_fx(define_step(job["source"]), REWRITES, tracing_mode="fake")(*inputs)
        options = {
            "fallback_random": True,  # torch's own generator, so that compiled and eager runs draw the same numbers
            "pattern_matcher": False,  # its rewrites assume frozen weights
            "reorder_for_locality": False,  # moving a read past a write makes it copy a whole replay memory
            "cpp.threads": job["threads"],
            "cpp.min_chunk_size": 16384,  # waking a second thread costs more than a small loop
            "aot_inductor.output_path": str(folder / LIBRARY),
        }
        if hasattr(torch._inductor.config.aot_inductor, "enable_line_tables"):
            options["aot_inductor.enable_line_tables"] = False  # debug information slows the compiler
        torch._inductor.aot_compile(graph, inputs, options=options)
    for calls in list(folder.glob("*.wrapper.json")):  # operators with no C interface, which the runner looks up
        calls.rename((folder / LIBRARY).with_suffix(".json"))
    for path in list(folder.iterdir()):
        if path.is_dir():
            shutil.rmtree(path)
        elif path.suffix == ".cpp":
            path.unlink()
    (folder / JOB).unlink()


if __name__ == "__main__":
    workers = [multiprocessing.get_context("fork").Process(target=build, args=[Path(name)]) for name in sys.argv[1:]]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
