"""Chooses who does the products of dense.py's chain and in which tiles, and makes its source."""

import math
from itertools import pairwise
from typing import NamedTuple

from ..formulas import ACTIVATION_NUMBERS, LOSS_NUMBERS, RULE_NUMBERS
from ..plan import DenseStack, Plan
from .chain import OCTET, chain_source
from .cycles import graph_cycles
from .driver import OLDEST_FOR_BF16
from .planner import Limits
from .tiles import LibraryTile, Tile, WarpgroupTile, WarpTile
from .tiling import WARPS, pieces, round_up

AMPERE = OLDEST_FOR_BF16 // 10  # the first with TF32 too
HEAD_OUTPUTS = 16  # at most
SPAN = 1024  # of a row's values, which one warp gathers
MOST_WARPGROUP_WEIGHTS = 1 << 26  # of a layer. Our order of tiles would read more too often

KERNEL_CYCLES = 6000  # that one takes to start, to fetch its first chunk and to finish
LAUNCH_CYCLES = 1400  # between two kernels of any streams, at least
UPDATED_FLOATS = 0.7  # in a multiprocessor's cycle
TABLE_KERNELS = 5
EXPOSED = 0.4  # the share of a lone step that other nets do not hide


class Tiling(NamedTuple):
    """The tiles are of one kind."""

    precision: str
    multiply_adds: int  # in a multiprocessor's cycle, as measured on an H200
    blocks_at_once: int  # on a multiprocessor, which bounds a thread's registers
    first: Tile  # forward through the first layer
    forward: Tile
    backward: Tile
    gradient: Tile

    @property
    def tiles(self) -> tuple[Tile, ...]:
        return self[3:]

    @property
    def by_cublas(self) -> bool:
        return isinstance(self.first, LibraryTile)

    @property
    def by_warpgroups(self) -> bool:
        return isinstance(self.first, WarpgroupTile)

    @property
    def copies_weights(self) -> bool:
        return self.precision != "float32"

    @property
    def padding(self) -> int:
        return self.first.rows if self.by_warpgroups else OCTET


# A lone net needs small tiles to reach every multiprocessor. Larger ones fetch less.
SMALL, LARGE = WarpTile(32, 32, 128, 4, 8, 2), WarpTile(64, 64, 64, 4, 8, 2)
TALL, TALL_ALONE = (WarpTile(64, 32, 128, 4, 8, stages) for stages in (2, 3))
BY_WARPS = {
    "small": Tiling("float32", 75, 2, *[SMALL] * 4),
    "medium": Tiling("float32", 96, 2, TALL, TALL, TALL, LARGE),
    "lone": Tiling("float32", 90, 1, TALL_ALONE, SMALL, TALL, TALL_ALONE),
    "large": Tiling("float32", 98, 2, *[LARGE] * 4),
}
BY_THREADS = {
    "small": Tiling("float32", 60, 2, *[Tile(32, 32, 64, 8, 4, 3)] * 4),
    "large": Tiling("float32", 72, 2, *[Tile(64, 64, 64, 8, 8, 2)] * 4),
}
# Two blocks of `learn` fit a multiprocessor, so that one can update while the other multiplies.
DEEP, SHALLOW = (WarpgroupTile(128, 128, 64, 2, 32, stages) for stages in (6, 3))
BY_WARPGROUPS = Tiling("bf16", 2500, 2, DEEP, DEEP, DEEP, SHALLOW)
BY_CUBLAS = {
    precision: Tiling(precision, multiply_adds, 2, *[LibraryTile(16, 128, 0, 8, 1)] * 4)
    for precision, multiply_adds in (("tf32", 400), ("bf16", 700))
}


def choose_tiling(
    plan: Plan, precision: str, limits: Limits, nets: int
) -> tuple[Tiling | None, float]:
    """Return the fastest tiling, if one beats the wrapper's graph, and a step's cycles either way.

    That is a step of each of so many `nets`, which train at once.
    """
    stack = plan.net.stack
    assert stack is not None
    # TF32 and bf16 allow rounding. They do not ask for it where float32 is faster.
    tilings = [*(BY_WARPS if limits.is_fast_in_float64 else BY_THREADS).values()]
    if precision in BY_CUBLAS and limits.generation >= AMPERE:
        tilings.append(BY_CUBLAS[precision])
    largest = max(a * b for a, b in pairwise(stack.widths))
    if precision == "bf16" and limits.has_warpgroups and largest <= MOST_WARPGROUP_WEIGHTS:
        tilings.append(BY_WARPGROUPS)
    cycles: dict[Tiling | None, float] = {
        tiling: _step_cycles(plan, tiling, limits, nets)
        for tiling in tilings
        if all(tile.shared_bytes <= limits.shared_bytes for tile in tiling.tiles)
        and tiling.blocks_at_once >= min(nets, 2)
    }
    cycles[None] = graph_cycles(plan, limits.multiprocessors, nets)
    return min(cycles.items(), key=lambda item: item[1])


def _step_cycles(plan: Plan, tiling: Tiling, limits: Limits, nets: int) -> float:
    stack, rows, multiprocessors = plan.net.stack, plan.bunch_size, limits.multiprocessors
    assert stack is not None
    layers = list(pairwise(stack.widths))
    before_head = layers[:-1] if head_bytes(stack, tiling, limits) else layers
    # Each kernel's tile, and the (rows, columns, depth) of its products.
    kernels = [(tiling.gradient, [(inputs, units, rows) for inputs, units in layers])]
    for at, (inputs, units) in enumerate(before_head):
        kernels.append((tiling.forward if at else tiling.first, [(rows, units, inputs)]))
        if at or stack.table.size:
            kernels.append((tiling.backward, [(rows, inputs, units)]))
    launches = len(kernels) + 1 + TABLE_KERNELS * bool(stack.table.size)
    # The cycles of the busiest multiprocessor, and their mean over all.
    busiest = mean = plan.net.parameter_count / UPDATED_FLOATS / multiprocessors
    for tile, products in kernels:
        if tiling.by_cublas:  # which cuts the depth too, where there are few tiles
            launches += len(products)
            blocks, work = multiprocessors, sum(map(math.prod, products)) / multiprocessors
        else:
            blocks = sum(tile.blocks(*product[:2]) for product in products)
            work = tile.rows * tile.columns * round_up(products[0][2], tile.depth // 2)
        busiest += work / tiling.multiply_adds * pieces(blocks, multiprocessors)
        mean += work / tiling.multiply_adds * blocks / multiprocessors
    alone, launching = launches * KERNEL_CYCLES + busiest, launches * LAUNCH_CYCLES
    if nets == 1:
        return alone
    return EXPOSED * alone + nets * math.hypot(launching, mean)  # the longer mostly hides the other


def head_bytes(stack: DenseStack, tiling: Tiling, limits: Limits) -> int:
    """Return the shared memory of head.cuh, or 0 if the output layer does not suit it."""
    inputs, outputs = round_up(stack.widths[-2], OCTET), stack.widths[-1]
    factor_bytes = 2 if tiling.precision == "bf16" else 4
    size = 4 * outputs * (inputs + WARPS * (WARPS + 1)) + 2 * WARPS * inputs * factor_bytes
    suits = len(stack.widths) > 2 and outputs <= HEAD_OUTPUTS
    return size if suits and size <= limits.shared_bytes else 0


def dense_source(plan: Plan, tiling: Tiling, limits: Limits) -> str:
    """Hidden widths are not compiled in, so one source serves many nets."""
    stack = plan.net.stack
    assert stack is not None
    hidden = {ACTIVATION_NUMBERS[name] for name in stack.activations[:-1]}
    has_head = bool(head_bytes(stack, tiling, limits))
    roles = "FirstTile", "ForwardTile", "BackwardTile", "GradientTile"
    constants: dict[str, int | Tile] = {
        **dict(zip(roles, tiling.tiles, strict=True)),
        "BF16": tiling.precision == "bf16",
        "WARPS": isinstance(tiling.first, WarpTile),
        "WARPGROUPS": tiling.by_warpgroups,
        "HEAD": has_head,
        "TABLE": bool(stack.table.size),
        "kPadding": tiling.padding,
        "kSpan": SPAN,
        "kBlocksAtOnce": tiling.blocks_at_once,
        "kCopiesWeights": tiling.copies_weights,
        "kHasFirstTile": tiling.first != tiling.forward,
        "kActivation": hidden.pop() if len(hidden) == 1 else -1,
        "kDropsOut": any(plan.dropout),
        "kOutputs": stack.widths[-1],
        "kOutputActivation": ACTIVATION_NUMBERS[stack.activations[-1]],
        "kLoss": LOSS_NUMBERS[plan.loss],
        "kRule": RULE_NUMBERS[plan.rule],
    }
    files = "ends.cuh", "finish.cuh", *tiling.first.files, "layers.cuh"
    return chain_source(constants, *files, *["head.cuh"] * has_head, "dense.cu")
