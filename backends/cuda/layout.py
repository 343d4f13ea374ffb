"""Lays a net out over a team of blocks: what layout.cuh describes, for one plan."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..formulas import ACTIVATION_NUMBERS, LOSS_NUMBERS, RULE_NUMBERS, RULES
from ..memory import HostArray
from ..plan import Plan, step_dtype
from ..rows import Access
from .tiling import THREADS, Tiling, best_tiling, pieces, round_up

REGISTERS = 255  # of a thread
WORKING_REGISTERS = 45  # addresses, counters and operands
SCRATCH_FLOATS = 4096  # at most, for the partial sums of several warps
QUADS_IN_FLIGHT = 16  # that a thread asks of L2 at once
PATCH_FIELDS = 11
STAGED_FLOATS = 4096  # lookups.cuh


class Matrix(NamedTuple):
    at: int = 0
    stride: int = 0

    def moved(self, rows: int, columns: int) -> Matrix:
        return Matrix(self.at + rows * self.stride + columns, self.stride)


class LayerLayout(NamedTuple):
    outputs: int
    activation: int
    slice: int
    depth: int
    width: int
    senders: int
    inputs: Matrix
    weights: Matrix
    slopes: Matrix
    deltas: Matrix
    bias: int
    sums_box: int
    sums_stride: int
    deltas_box: int
    inbox: int
    forward: Tiling
    backward: Tiling


@dataclass(frozen=True)
class Shape:
    """The choices that decide a layout."""

    team: int  # blocks that hold one copy of the net
    link: str  # how they talk: "Alone", "Cluster" or "Global"
    rows: int  # of a chunk; a power of two up to 32
    patch_width: int  # 4, 8 or 16
    replicas: int = 1
    bulk_copies: bool = True  # the GPU has them
    input_buffers: int = 1  # 2 lets the next chunk's inputs arrive while this one's are in use
    front_teams: int = 0  # further teams' worth of blocks, which run an embedding


class _Space:
    """Hands out consecutive places, in floats."""

    def __init__(self) -> None:
        self.size = 0

    def take(self, count: int) -> int:
        self.size += round_up(count, 4)
        return self.size - round_up(count, 4)

    def matrix(self, rows: int, columns: int) -> Matrix:
        stride = (columns // 4 | 1) * 4  # an odd number of quads puts rows in different banks
        return Matrix(self.take(rows * stride), stride)


class Layout:
    def __init__(self, plan: Plan, shape: Shape) -> None:
        assert plan.net.stack is not None
        self.plan, self.shape, self.stack = plan, shape, plan.net.stack
        self.chunks = pieces(plan.bunch_size, shape.rows * shape.replicas)  # a replica's, each step
        self.bunch_rows = self.chunks * shape.rows * shape.replicas  # with the padding
        self.front_blocks = shape.front_teams * shape.team
        inputs, *hidden, outputs = self.stack.widths
        self._slices = [round_up(pieces(width, shape.team), 4) for width in hidden]
        self._slices.append(round_up(outputs, 4))
        self._depths = [round_up(inputs, 4), *self._slices[:-1]]
        self._widths = [self._slices[0], *(round_up(w, 4) for w in self.stack.widths[2:])]
        self.patch_count = sum(
            depth // 4 * pieces(width, shape.patch_width) + pieces(own, shape.patch_width)
            for depth, width, own in zip(self._depths, self._widths, self._slices, strict=True)
        )
        self.patches = pieces(self.patch_count, THREADS)  # for each thread
        self.gradient_size = round_up(self.patch_count, 32) * 4 * shape.patch_width
        self.shares_adding = shape.replicas * shape.patch_width > QUADS_IN_FLIGHT

        # State stays in registers throughout, and so does a gradient that spans several chunks.
        patch = 4 * shape.patch_width
        copies = RULES[plan.rule].slots + (self.chunks > 1)
        lasting = self.patches * (patch * copies + 3)
        self.registers = lasting + patch * (self.chunks == 1) + WORKING_REGISTERS
        self._tile_registers = REGISTERS - WORKING_REGISTERS - lasting

    def place(self) -> None:
        """Choose the products' tilings and give every buffer its place."""
        shape, shared, self._boxes = self.shape, _Space(), _Space()
        self._constant_one, self._tally = shared.take(4), shared.take(2)
        self._mail_tallies = shared.take(4 * len(self._slices))
        self._chunk_facts = shared.take(
            2 * (step_dtype(np.dtype("f4")).itemsize // 4 + 4 * shape.rows)
        )
        self._scratch_size, self.product_cycles = 0, 0.0
        self.layers = [self._place_layer(index, shared) for index in range(len(self._slices))]
        self._scratch = shared.take(self._scratch_size)
        self.box_size = round_up(self._boxes.size, 32)
        self._boxes_at = shared.take(self.box_size if shape.link == "Cluster" else 0)
        self.shared_size = shared.size
        if self.front_blocks:  # embedding.cuh's stage, and two lists of lookups
            listed = 1 + 2 * self.bunch_rows * self.stack.table.lookups
            self.shared_size = max(shared.size, STAGED_FLOATS + 2 * listed)

    def _place_layer(self, index: int, shared: _Space) -> LayerLayout:
        shape, widths, rows = self.shape, self.stack.widths, self.shape.rows
        own, depth, width = self._slices[index], self._depths[index], self._widths[index]
        is_last, is_spread = index == len(self._slices) - 1, index > 0 and shape.team > 1
        inputs = shared.matrix(rows * (1 if index else shape.input_buffers), depth)
        deltas = shared.matrix(rows, width)
        shared.take(shape.patch_width)  # a patch may read this far past the deltas' last row
        sums_stride = rows * own + (0 if is_last else 16)
        sums_boxes = 1 if is_last else pieces(width, own)
        senders = pieces(widths[index], depth)
        inbox_size = rows * own * (2 * shape.team if is_last else senders)
        return LayerLayout(
            outputs=widths[index + 1],
            activation=ACTIVATION_NUMBERS[self.stack.activations[index]],
            slice=own,
            depth=depth,
            width=width,
            senders=senders,
            inputs=inputs,
            weights=shared.matrix(round_up(width, shape.patch_width), depth),
            slopes=shared.matrix(rows, own) if is_spread and not is_last else deltas,
            deltas=deltas,
            bias=shared.take(4 * round_up(own, shape.patch_width)),
            sums_box=self._boxes.take(sums_boxes * sums_stride * is_spread),
            sums_stride=sums_stride,
            deltas_box=self._boxes.take(rows * own * is_spread * (not is_last)),
            inbox=shared.take(inbox_size if is_spread and shape.link == "Cluster" else 0),
            forward=self._tile(width, depth, backward=False, is_local=not is_spread),
            backward=self._tile(depth, width, backward=True, is_local=True)
            if index or self.front_blocks
            else Tiling(),
        )

    def _tile(self, columns: int, depth: int, *, backward: bool, is_local: bool) -> Tiling:
        rows = self.shape.rows
        most_parts = max(1, SCRATCH_FLOATS // (rows * columns)) if is_local else 1
        cycles, tiling = best_tiling(
            rows, columns, depth, backward, min(most_parts, 8), min(self._tile_registers, 96)
        )
        self.product_cycles += cycles
        if is_local:
            self._scratch_size = max(self._scratch_size, tiling.warp_parts * rows * columns)
        return tiling

    def constants(self) -> str:
        """Write the layout as C++. It holds no setting that a sweep would vary continuously."""
        plan, shape = self.plan, self.shape
        inputs, outputs = self.stack.widths[0], self.stack.widths[-1]
        table, access = self.stack.table, Access() if self.front_blocks else plan.access
        copies_quads = access.keeps_quads and inputs // access.runs % 4 == 0
        copies_in_bulk = shape.bulk_copies and access.runs == 1 and not self.front_blocks
        numbers = {
            "Threads": THREADS,
            "Team": shape.team,
            "Link": f"k{shape.link}",
            "Rows": shape.rows,
            "PatchWidth": shape.patch_width,
            "Patches": self.patches,
            "Accumulates": int(self.chunks > 1),
            "Replicas": shape.replicas,
            "SharesAdding": int(self.shares_adding),
            "QuadsInFlight": QUADS_IN_FLIGHT,
            "GradientSize": self.gradient_size,
            "InputBuffers": shape.input_buffers,
            "Layers": len(self.layers),
            "Inputs": inputs,
            "Outputs": outputs,
            "Parameters": plan.net.parameter_count,
            "LanesPerRow": min(32, THREADS // 2 // shape.rows, 1 << (outputs - 1).bit_length()),
            "Loss": LOSS_NUMBERS[plan.loss],
            "Rule": RULE_NUMBERS[plan.rule],
            "HasDropout": int(any(plan.dropout)),
            "HasNoise": int(plan.input_noise > 0),
            "ConstantOne": self._constant_one,
            "Runs": plan.access.runs,
            "HasOffsets": int(plan.access.has_offsets),
            "CopiesQuads": int(copies_quads),
            "CopiesInBulk": int(copies_quads and copies_in_bulk),
            "FrontBlocks": self.front_blocks,
            "BunchRows": self.bunch_rows * bool(self.front_blocks),
            "Lookups": table.lookups,
            "Ids": table.ids,
            "TableWidth": table.width,
            "Tally": self._tally,
            "MailTallies": self._mail_tallies,
            "Chunks": self._chunk_facts,
            "Scratch": self._scratch,
            "Boxes": self._boxes_at,
            "BoxSize": self.box_size,
            "SharedSize": self.shared_size,
        }
        lines = [f"constexpr int k{name} = {value};\n" for name, value in numbers.items()]
        return f"{''.join(lines)}constexpr LayerLayout kLayer[] = {_braced(tuple(self.layers))};\n"

    def patch_table(self) -> HostArray:
        """Return every thread's `struct Patch`, as (team, patches * THREADS, fields) int32."""
        table = np.zeros((self.shape.team, self.patches * THREADS, PATCH_FIELDS), np.int32)
        ranks = np.arange(self.shape.team)
        for index, fields in enumerate(self._patches(ranks)):
            for number, field in enumerate(fields):
                table[:, index, number] = field
        return table

    def _patches(self, ranks: HostArray) -> Iterator[tuple[int | HostArray, ...]]:
        """Yield each patch's fields, as one number or one for each rank."""
        step = self.shape.patch_width
        weights_at, bias_at = self.stack.table.size, self.plan.net.weight_count
        for index, layer in enumerate(self.layers):
            inputs, outputs = self.stack.widths[index : index + 2]
            is_last = index == len(self.layers) - 1
            first_neuron = ranks * layer.slice * (not is_last)
            first_input = ranks * layer.depth * (index > 0)
            first_output = first_neuron * (index == 0)
            for j in range(0, layer.width, step):
                real_outputs = np.minimum(layer.width, outputs - first_output) - j
                for k in range(0, layer.depth, 4):
                    matrices = (
                        *layer.inputs.moved(0, k),
                        *layer.deltas.moved(0, j),
                        *layer.weights.moved(j, k),
                    )
                    flat_at = weights_at + (first_input + k) * outputs + first_output + j
                    yield *matrices, flat_at, outputs, inputs - first_input - k, real_outputs, 1
            # A block whose slice lies past the layer's end reads any deltas, and stores nothing.
            first_delta = np.where(first_neuron < outputs, first_neuron - first_output, 0)
            for j in range(0, layer.slice, step):
                deltas_at = layer.deltas.at + np.minimum(first_delta + j, layer.width)
                matrices = (
                    self._constant_one,
                    0,
                    deltas_at,
                    layer.deltas.stride,
                    layer.bias + 4 * j,
                    4,
                )
                real_outputs = np.minimum(layer.slice, outputs - first_neuron) - j
                yield (
                    *matrices,
                    bias_at + first_neuron + j,
                    0,
                    1,
                    real_outputs,
                    (ranks == 0) | (not is_last),
                )
            weights_at += inputs * outputs
            bias_at += outputs


def _braced(value: object) -> str:
    return f"{{{', '.join(map(_braced, value))}}}" if isinstance(value, tuple) else str(value)
