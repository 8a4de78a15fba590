"""Compiled code as a guest in another program: its stack, its threads and its float mode."""

import os
import platform
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import build_model, linear

import quantopt
from quantopt.importers import graph as g

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86's registers")
rng = np.random.default_rng(0)
#: Half of a small thread's stack, which an entry point and one kernel share with the caller.
MOST_FRAME_BYTES = 64 << 10


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    model = build_model(lambda x: g.each(lambda value: value * 0.3, x), [1 << 22])
    model.export(folder / "model.o", "host")
    source = Path(__file__).with_name("host_program.c")
    wrap = "-Wl,--wrap=fopen,--wrap=omp_get_max_threads"
    subprocess.run(["cc", source, "model.o", wrap, "-lgomp", "-lm"], cwd=folder, check=True)
    return folder / "a.out"


def describe_workers(program, folder, field, **environment):
    """The program also fails if flush-to-zero changes a result, or a call changes its mode."""
    options = {"cwd": folder, "env": environment, "capture_output": True, "text": True}
    return subprocess.run([program, f"{field}:"], check=True, **options).stdout.split()


def test_workers_take_no_signals(program, tmp_path):
    masks = describe_workers(program, tmp_path, "SigBlk")
    assert len(masks) == 15
    for mask in masks:
        blocked = {number for number in signal.Signals if int(mask, 16) >> number - 1 & 1}
        assert {signal.SIGINT, signal.SIGTERM, signal.SIGALRM, signal.SIGCHLD} <= blocked
        assert signal.SIGSEGV not in blocked


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_workers_do_not_share_the_core_that_openmp_pins_the_caller_to(program, tmp_path):
    free = describe_workers(program, tmp_path, "Cpus_allowed_list")
    assert describe_workers(program, tmp_path, "Cpus_allowed_list", OMP_PROC_BIND="true") == free
    core = min(os.sched_getaffinity(0))
    bound = describe_workers(program, tmp_path, "Cpus_allowed_list", OMP_PLACES=f"{{{core}}}")
    assert set(bound) == {str(core)}


@pytest.mark.parametrize(
    ("groups", "files", "threads"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/pod/job", {"pod/cpu.max": "200000 100000", "pod/job/cpu.max": "400000 100000"}, 2),
        ("0::/", {"cpu.max": "1000 100000"}, 1),
        (
            "5:cpuset:/\n4:cpu,cpuacct:/docker/hidden",
            {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "50000"},
            4,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_threads_follow_a_container_s_quota(program, tmp_path, groups, files, threads):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert len(describe_workers(program, tmp_path, "Pid")) == threads - 1
    assert len(describe_workers(program, tmp_path, "Pid", OMP_NUM_THREADS="16")) == 15


def measure_largest_frame(model, path, target):
    model.export(path, target)
    sizes = re.findall(r"(?:subq\s+\$(\d+), %rsp|addq\s+\$-(\d+), %r)", path.read_text())
    return max(int(first or second) for first, second in sizes)


def make_deep_layer():
    model = quantopt.parse(linear(rng.standard_normal((14336, 32)), rows=40))
    return model.quantize(scheme="dynamic", weights="i4", group_size=32), [40, 14336]


def make_long_rows():
    def normalize(x):
        return g.softmax(g.each(lambda a, b: a * b, g.softmax(x, 1), x), 1)

    return build_model(normalize, [3, 100_000]), [3, 100_000]


def make_wide_heads():
    def attend(x):
        return g.matmul(g.softmax(g.matmul(x, g.move_axis(x, 1, 2)), 2), x)

    return build_model(attend, [1, 70, 2048]), [1, 70, 2048]


@pytest.mark.parametrize("make", [make_deep_layer, make_long_rows, make_wide_heads])
def test_large_buffers_are_not_on_the_stack(make, tmp_path):
    model, shape = make()
    assert measure_largest_frame(model, tmp_path / "m.s", "avx512-vnni") < MOST_FRAME_BYTES
    x = rng.standard_normal(shape, np.float32) / 8
    actual, expected = model.compile(threads=4)(x), model.compile("reference")(x)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max())


def test_an_entry_point_s_frame_does_not_grow_with_its_kernels():
    def count_buffers(layers):
        def write(x):
            for layer in range(layers):
                x = g.softmax(x, layer % 2)
            return x

        lowered = build_model(write, [20, 30]).transform("quantopt-lower-to-cpu{target=avx2}")
        return re.search(r"func @model_main.*?\n  }", str(lowered), re.S)[0].count("llvm.alloca")

    assert 0 < count_buffers(4) == count_buffers(12)
