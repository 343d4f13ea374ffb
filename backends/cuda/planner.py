"""Picks the resident kernel's layout for a plan, or leaves the plan to cuBLAS.

The rule is fixed: a model of a step's cycles, fitted to timings on an H100 and an H200.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product

from ..formulas import RULES
from ..plan import Plan
from .layout import REGISTERS, Layout, Shape
from .tiling import POWERS_OF_TWO, SCHEDULERS, THREADS, pieces

CLUSTER_SIZES = (2, 4, 8, 16)
TEAMS = (*CLUSTER_SIZES, 32, 64, 128)
MAX_SHARED_FLOATS = 1 << 16  # the kernel packs places into 16 bits
MAX_PATCHES = 4  # for each thread; more take long to compile
MAX_STEP_CYCLES = 10**8  # keeps a launch short enough for Ctrl-C

MEETING_CYCLES = {"Cluster": 800, "Global": 1900}
BARRIER_CYCLES = 2000  # through L2, where the replicas meet
PHASE_CYCLES = 150  # a __syncthreads, and the latency of the little work before it
STALLS = 1.3  # cycles for each one in which arithmetic is issued
FLOATS_PER_CYCLE = 8  # into one block, from L2 or a peer
L2_FLOATS_PER_CYCLE = 400  # into all blocks together


@dataclass(frozen=True)
class Limits:
    """What the planner needs to know of a GPU."""

    multiprocessors: int
    shared_bytes: int  # for one block
    clusters: tuple[int, ...] = (0,) * len(CLUSTER_SIZES)  # how many of each size run at once
    bulk_copies: bool = False

    def teams_at_once(self, team: int, link: str) -> int:
        if link == "Cluster":
            return self.clusters[CLUSTER_SIZES.index(team)] if team in CLUSTER_SIZES else 0
        return self.multiprocessors // team


@lru_cache(maxsize=256)
def choose_shape(plan: Plan, limits: Limits, shares_gpu: bool) -> Shape | None:
    """Return the fastest shape that fits, unless replaying cuBLAS would be faster."""

    def cost(layout: Layout) -> float:
        # Among a dozen nets, a team that few can run beside is slower by the wait for its turn.
        at_once = limits.teams_at_once(layout.shape.team, layout.shape.link)
        return step_cycles(layout) * (max(1, 12 / at_once) if shares_gpu else 1)

    best = min(fitting_layouts(plan, limits, replicated=not shares_gpu), key=cost, default=None)
    if best is None or step_cycles(best) > MAX_STEP_CYCLES:
        return None
    return (
        best.shape if cost(best) < graph_cycles(plan, limits) * (12 if shares_gpu else 1) else None
    )


def fitting_layouts(plan: Plan, limits: Limits, replicated: bool) -> Iterator[Layout]:
    teams = [(1, "Alone")]
    if len(plan.layers.activations) > 1:  # a team shares out hidden neurons
        widest = max(plan.layers.widths[1:-1])
        teams += product([team for team in TEAMS if team < widest / 2], ("Cluster", "Global"))
    most_rows = min(32, 1 << (plan.bunch_size - 1).bit_length())
    chunk_rows = [rows for rows in POWERS_OF_TWO if most_rows // 4 <= rows <= most_rows]
    for (team, link), rows, patch_width in product(teams, chunk_rows, (4, 8, 16)):
        at_once, chunks = limits.teams_at_once(team, link), pieces(plan.bunch_size, rows)
        most = min(at_once, chunks if replicated else 1)
        # For each number of chunks that a replica takes, the fewest replicas that manage.
        counts = {
            pieces(chunks, pieces(chunks, n)) for n in (*POWERS_OF_TWO, most) if 0 < n <= most
        }
        for replicas in sorted(counts):
            layout = Layout(
                plan, Shape(team, link, rows, patch_width, replicas, limits.bulk_copies)
            )
            if layout.registers <= REGISTERS and layout.patches <= MAX_PATCHES:
                layout.place()
                if layout.shared_size <= min(limits.shared_bytes // 4, MAX_SHARED_FLOATS):
                    yield layout


def step_cycles(layout: Layout) -> float:
    shape, layers, rule = layout.shape, layout.layers, RULES[layout.plan.rule]
    patch, warps = 4 * shape.patch_width, pieces(layout.patch_count, 32)
    turns = max(pieces(warps, SCHEDULERS), 1.5 * layout.patches)  # a lone warp stalls more

    chunk = STALLS * (layout.product_cycles + turns * shape.rows * (patch + patch / 16 + 5))
    chunk += PHASE_CYCLES * (4 * len(layers) + 3)
    chunk += sum(40 * pieces(shape.rows * layer.slice, THREADS) for layer in layers)
    inputs = shape.rows * layers[0].depth  # which every block fetches, mostly behind the rest
    chunk += inputs / FLOATS_PER_CYCLE / 4 + inputs * shape.team / L2_FLOATS_PER_CYCLE
    if shape.team > 1:
        moved = (
            sum(2 * layer.width for layer in layers[1:-1]) + layers[-1].senders * layers[-1].width
        )
        chunk += (2 * len(layers) - 3) * MEETING_CYCLES[shape.link]
        chunk += shape.rows * moved / FLOATS_PER_CYCLE

    update = max(turns * patch * (4 if rule.slots == 1 else 14), warps * patch * 2)
    if shape.replicas > 1:
        floats = layout.patch_count * patch * (shape.replicas + 1)
        update += BARRIER_CYCLES + floats / FLOATS_PER_CYCLE + 500 * shape.replicas
    return layout.chunks * chunk + update


def graph_cycles(plan: Plan, limits: Limits) -> float:
    """Estimate the wrapper's step: six kernels a layer, and products at 60% of the peak."""
    multiply_adds = 3 * plan.layers.weight_count * plan.bunch_size
    return 6 * len(plan.layers.activations) * 7000 + multiply_adds / (limits.multiprocessors * 77)


def plan_layout(plan: Plan, limits: Limits, shares_gpu: bool) -> Layout | None:
    plain = replace(plan, dropout=(), input_noise=0.0, label_smoothing=0.0)  # they change no shape
    shape = choose_shape(plain, limits, shares_gpu)
    if shape is None:
        return None
    layout = Layout(plan, shape)
    layout.place()
    return layout
