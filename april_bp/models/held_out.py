"""HeldOut: rows beside the net that is to be judged on them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from april_bp.backends import formulas
from april_bp.backends.memory import HostArray
from april_bp.datasets.source import FLOAT32, Source
from april_bp.nn.network import MLP
from april_bp.nn.objective import Objective
from april_bp.nn.pieces import Pieces


@dataclass(frozen=True)
class HeldOut:
    """One pair for a net, or one for each member of a bag. Their rows follow each other."""

    parts: Sequence[tuple[MLP, Source]]
    backend: str = "auto"

    def __len__(self) -> int:
        return sum(len(data) for _, data in self.parts)

    @property
    def objective(self) -> Objective:
        return self.parts[0][0]._objective

    @property
    def outputs(self) -> int:
        return self.parts[0][0]._topology.outputs

    @cached_property
    def targets(self) -> HostArray:
        """(rows,) class numbers or a (rows, outputs) matrix, on the net's own scale."""
        blocks = [net._examples(data, FLOAT32).targets for net, data in self.parts]
        return np.concatenate([block.read() for block in blocks])

    @cached_property
    def weights(self) -> HostArray | None:
        """Scaled to mean 1 over all rows, where a source scales its own."""
        weights = [
            data.sample_weight * (share * len(self) / len(data))
            for (_, data), share in zip(self.parts, self.shares, strict=True)
            if data.sample_weight is not None
        ]
        return np.concatenate(weights) if weights else None

    @property
    def shares(self) -> list[float]:
        """How much each part counts."""
        totals = [data._total_weight for _, data in self.parts] if self.parts[1:] else [1.0]
        return [total / sum(totals) for total in totals]

    @cached_property
    def logits(self) -> Pieces:
        parts = [net._logits(data, self.backend) for net, data in self.parts]

        def make() -> Iterator[tuple[slice, HostArray]]:
            done = 0
            for pieces in parts:
                for _, values in pieces:
                    yield slice(done, done := done + len(values)), values

        return Pieces(make, keep=False)

    def answers(self) -> tuple[HostArray, HostArray]:
        """Return the outputs and what they should be, both (rows, outputs)."""
        outputs = self.objective.outputs(self.logits.joined())
        return outputs, formulas.target_matrix(self.targets, outputs)
