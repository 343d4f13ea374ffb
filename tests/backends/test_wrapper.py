"""The linear-algebra wrapper's operations, on every backend."""

from itertools import product

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import april_bp as ab
from april_bp.backends import formulas, registry
from april_bp.backends.base import Options
from april_bp.backends.memory import MemoryBlock
from april_bp.nn.topology import parse_topology
from tests.trajectories import assert_close
from tests.trajectory_cases import PLAIN

SIZES = [(1, 1, 1), (1, 5, 3), (4, 1, 6), (3, 7, 1), (17, 65, 33)]


@pytest.fixture
def wrapper(backend):
    return registry.open_backend(backend, parse_topology("2 inputs 2 linear"), 8, Options())


def randoms(*shapes):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, np.float32) for shape in shapes]


def result_of(wrapper, operation, operands, out, **options):
    """Call an operation on the backend's side, and check that it changes `out` alone."""
    blocks = [MemoryBlock.of(array.copy()) for array in (*operands, out)]
    arrays = [block.modify(wrapper.side) for block in blocks]
    with wrapper.active():
        getattr(wrapper, operation)(*arrays, **options)
    for block, operand in zip(blocks, operands, strict=False):
        assert_close(block.read(), operand, 0, "an operand")
    return blocks[-1].read()


def garbage(*shape):
    return np.full(shape, np.nan, np.float32)


@pytest.mark.parametrize(("rows", "inner", "columns"), SIZES)
def test_gemm(wrapper, rows, inner, columns):
    a, b, c = randoms((rows, inner), (inner, columns), (rows, columns))
    exact = a.astype(np.float64) @ b
    for transpose_a, transpose_b in product([False, True], repeat=2):
        operands = a.T if transpose_a else a, b.T if transpose_b else b
        turned = "a" * transpose_a + "b" * transpose_b
        result = result_of(wrapper, "gemm", operands, garbage(*c.shape), transpose=turned)
        assert_close(result, exact, 2e-5)
        added = result_of(wrapper, "gemm", operands, c, beta=0.5, transpose=turned)
        assert_close(added, exact + 0.5 * c, 4e-5)


@pytest.mark.parametrize(("rows", "columns"), [size[:2] for size in SIZES])
def test_gemv_and_ger(wrapper, rows, columns):
    a, left, right = randoms((rows, columns), rows, columns)
    assert_close(result_of(wrapper, "gemv", (a, right), garbage(rows)), a @ right, 2e-5)
    transposed = result_of(wrapper, "gemv", (a, left), garbage(columns), transpose=True)
    assert_close(transposed, left @ a, 2e-5)
    outer = result_of(wrapper, "ger", (left, right), garbage(rows, columns))
    assert_close(outer, np.outer(left, right), 1e-6)


@pytest.mark.parametrize("size", [1, 17, 1000])
def test_all_finite_sees_every_place(wrapper, size):
    def all_finite(values):
        return wrapper.all_finite(MemoryBlock.of(values).read(wrapper.side))

    assert all_finite(np.full(size, 3e38, np.float32))
    for place, value in product({0, size // 2, size - 1}, [np.nan, np.inf, -np.inf]):
        values = np.zeros(size, np.float32)
        values[place] = value
        assert not all_finite(values)


@pytest.mark.parametrize("activation", formulas.ACTIVATIONS)
def test_activations_are_accurate_over_the_whole_range(backend, activation):
    magnitudes = np.concatenate([np.geomspace(1e-30, 1e30, 200), np.linspace(0, 110, 2000)])
    z = np.concatenate([magnitudes, -magnitudes]).astype(np.float32)[:, None]
    net = ab.MLP(f"1 inputs 1 {activation}")
    net.set_weights([([[1.0]], [0.0])])
    exact = formulas.activated(activation, z.astype(np.float64))
    assert_close(net.forward(z, backend=backend), exact, 1e-6 + 1e-6 * np.abs(exact))


def test_softmax_does_not_overflow(backend):
    net = ab.MLP("3 inputs 3 softmax")
    net.set_weights([(np.eye(3), np.zeros(3))])
    outputs = net.forward([[1e30, 0, -1e30], [-1e4, -1e4, -2e4], [500, 500, 500]], backend=backend)
    assert_close(outputs, [[1, 0, 0], [0.5, 0.5, 0], [1 / 3] * 3], 1e-6)


@pytest.mark.parametrize("fused", [True, False])
def test_training_leaves_the_callers_threads_and_arithmetic_alone(cpu_backend, fused):
    def state():
        return {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()}, np.geterr()

    trainer = PLAIN.trainer(cpu_backend, threads=1, fused=fused)
    assert trainer.execution.library  # loads it
    before = state()
    trainer.train_epoch(PLAIN.data())
    trainer.net.forward(PLAIN.data().x, backend=cpu_backend)
    assert state() == before
    assert (np.float32(1e-30) * np.float32(1e-10)).view(
        np.uint32
    ) != 0  # subnormals are not flushed


def test_a_run_names_the_library_that_it_really_calls(backend):
    library = PLAIN.trainer(backend, fused=False).execution.library
    known = {"mkl": ["MKL"], "cupy": ["cuBLAS"]}.get(backend, ["BLAS", "MKL", "Accelerate"])
    assert any(name in library for name in known)
    assert "unidentified" not in library
