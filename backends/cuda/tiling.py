"""Chooses how a block's threads share one product of the resident kernel (product.cuh)."""

from functools import cache
from itertools import product
from typing import NamedTuple

THREADS = 256
WARPS = THREADS // 32
SCHEDULERS = 4  # a multiprocessor issues this many warps' instructions in a cycle
POWERS_OF_TWO = (1, 2, 4, 8, 16, 32)


def pieces(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, size: int) -> int:
    return pieces(count, size) * size


class Tiling(NamedTuple):
    tile_rows: int = 1
    tile_columns: int = 4
    lane_parts: int = 1
    warp_parts: int = 1


@cache
def best_tiling(
    rows: int, columns: int, depth: int, backward: bool, most_warp_parts: int, registers: int
) -> tuple[float, Tiling]:
    """Return the fastest tiling of (rows, depth) @ (depth, columns), with its estimated cycles."""
    candidates = map(
        Tiling._make,
        product(
            [count for count in (1, 2, 4, 8) if count <= rows],
            (4, 8) if backward else (1, 2, 4, 8),
            POWERS_OF_TWO,
            [count for count in (1, 2, 4, 8) if count <= most_warp_parts],
        ),
    )
    return min(
        (_cycles(tiling, rows, columns, depth), tiling)
        for tiling in candidates
        if tiling.tile_rows * (tiling.tile_columns + 4) <= max(registers, 12)
    )


def _cycles(tiling: Tiling, rows: int, columns: int, depth: int) -> float:
    tile_rows, tile_columns, lane_parts, warp_parts = tiling
    down, across = rows // tile_rows, pieces(columns, tile_columns)
    tiles_per_warp, sums = 32 // lane_parts, tile_rows * tile_columns
    tasks = pieces(down * across, tiles_per_warp) * warp_parts
    rounds = pieces(depth // 4, lane_parts * warp_parts)

    # A quad load takes 2 cycles of shared memory where neighbouring lanes share it, else 4.
    rows_are_shared = across > 1 and tiles_per_warp >= (4 if down > 1 else 2)
    columns_are_shared = down > 1 and tiles_per_warp >= 2
    loading = tile_rows * (2 if rows_are_shared else 4) + tile_columns * (
        2 if columns_are_shared else 4
    )
    stages, stores = lane_parts.bit_length() - 1, pieces(sums, lane_parts)
    shuffles = max(sums - stores, stages)

    instructions = (
        rounds * (4 * sums + tile_rows + tile_columns + 3) + 4 * shuffles + 3 * stores + 20
    )
    issue = pieces(tasks, SCHEDULERS) * instructions
    memory = tasks * (rounds * loading + shuffles + 2 * stores)
    latency = pieces(tasks, WARPS) * (40 + 15 * rounds + 35 * stages + instructions / 2)
    adding_parts = pieces(rows * columns, THREADS) * warp_parts * 8 + 120 * (warp_parts > 1)
    # A warp loads and multiplies in turns; the two overlap only among the warps of a scheduler.
    exposed = 0.3 if tasks > SCHEDULERS else 0.8
    return max(issue, memory) + exposed * min(issue, memory) + latency + adding_parts
