import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from coach_lite.compiler.cpu import toolchain

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="no compiler is used on Windows")


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    """Makes a shell script the compiler, on a system and a processor, and returns the toolchain that is found."""

    def use(script, system="linux", machine="x86_64"):
        file = tmp_path / f"compiler{len(list(tmp_path.iterdir()))}"
        file.write_text(f"#!/bin/sh\n{script}\n")
        file.chmod(0o755)
        with monkeypatch.context() as patch:
            patch.setenv("CXX", str(file))
            patch.setattr(sys, "platform", system)
            patch.setattr(platform, "machine", lambda: machine)
            return toolchain.find_toolchain()

    return use


def test_the_key_follows_what_the_compiler_takes_native_to_mean(compiler):
    script = 'case "$*" in *-march=native*) echo "#define {} 1";; esac'
    one, same, other = (compiler(script.format(name)).identity for name in ("znver4", "znver4", "skylake"))
    assert one == same != other


def test_apple_silicon_gets_neon_and_neither_the_native_flag_nor_a_second_openmp(compiler):
    found = compiler('echo "#define __clang__ 1"', "darwin", "arm64")
    assert "-DCPU_CAPABILITY_NEON" in found.flags and not found.has_openmp
    assert not {"-march=native", "-fopenmp", "-fno-tree-loop-vectorize"} & set(found.flags)


def test_a_compiler_that_only_fails_counts_as_none(compiler):
    with pytest.raises(toolchain.NoCompilerError, match="which CXX names"):
        compiler("exit 1")


TRAINING = """
import torch
from harness import manager, shrunk, weights
import coach_lite as cl
from coach_lite.loop.trainer import Trainer

results = []
for compiled in (False, True):
    with Trainer(manager(shrunk(cl.ClippedPPOAgentParameters()), steps=32).revalidated(), threads=2) as trainer:
        if compiled:
            trainer.compile()
        trainer.begin()
        start = weights(trainer)
        while not trainer.finished:
            trainer.step()
        results.append(weights(trainer) - start)
assert set(trainer.fast_path.compiled_steps) == set(trainer.steps)
assert (results[0] - results[1]).norm() < 0.01 * results[0].norm()
"""


def output_of_training(cache, **variables):
    """Trains in a new process, and checks that every step compiles and agrees with eager training."""
    tests = Path(__file__).parents[1]
    variables |= {"COACH_LITE_CACHE": str(cache), "PYTHONPATH": os.pathsep.join([str(tests), *sys.path])}
    done = subprocess.run([sys.executable, "-c", TRAINING], env=os.environ | variables, capture_output=True, text=True)
    assert not done.returncode, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("clang++"), reason="clang is not installed")
def test_clang_without_openmp_gives_the_fast_path_on_one_thread(tmp_path):
    script = tmp_path / "clang++"
    script.write_text('#!/bin/sh\ncase "$*" in *-fopenmp*) exit 1;; esac\nexec clang++ "$@"\n')
    script.chmod(0o755)
    assert "Compiled steps use one thread" in output_of_training(tmp_path / "cache", CXX=str(script))


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 has AVX to switch off")
@pytest.mark.exhaustive
def test_a_processor_without_avx_gets_scalar_kernels_and_torchs_own_products(tmp_path):
    output_of_training(tmp_path, ATEN_CPU_CAPABILITY="default")
    libraries, programs = ([file.read_bytes() for file in tmp_path.glob(f"*/step.{end}")] for end in ("so", "py"))
    assert libraries and not any(b"brgemm" in library or b"Vectorized" in library for library in libraries)
    assert any(b"extern_kernels.mm" in program for program in programs)
