from collections.abc import Sequence

from ..memory import HostArray
from ..rows import Rows

def instruction_sets() -> list[str]: ...
def normalize(
    instruction_set: str,
    features: HostArray,
    table: HostArray,
    bias: HostArray,
    log_totals: HostArray,
    likeliest: HostArray,
    threads: int,
    /,
) -> None: ...
def distort(
    instruction_set: str,
    warp: HostArray,
    inputs: Rows[HostArray],
    order: HostArray,
    out: HostArray,
    step: HostArray,
    threads: int,
    /,
) -> None: ...

class Epoch:
    def __init__(
        self,
        instruction_set: str,
        stack: Sequence[object],
        loss: int,
        rule: int,
        bunch_size: int,
        dropout: Sequence[float],
        input_noise: float,
        loss_parameter: float,
        threads: int,
        /,
    ) -> None: ...
    def run(
        self,
        parameters: HostArray,
        state: HostArray,
        changed: bool,
        inputs: Rows[HostArray],
        targets: HostArray,
        weights: HostArray | None,
        order: HostArray,
        steps: HostArray,
        losses: HostArray,
        threads: int,
        /,
    ) -> None: ...

class Forward:
    def __init__(
        self,
        instruction_set: str,
        stack: Sequence[object],
        parameters: HostArray,
        /,
    ) -> None: ...
    def run(self, inputs: Rows[HostArray], outputs: HostArray, threads: int, /) -> None: ...

class Recurrence:
    def __init__(
        self,
        instruction_set: str,
        kind: int,
        channels: int,
        units: int,
        steps: int,
        is_inner: bool,
        rows: int,
        trains: bool,
        workers: int,
        /,
    ) -> None: ...
    def forward(
        self, weights: Sequence[HostArray], x: HostArray, lengths: HostArray, y: HostArray, /
    ) -> None: ...
    def backward(self, dy: HostArray, gradients: Sequence[HostArray], /) -> None: ...
    def input_gradient(self, dx: HostArray, /) -> None: ...
