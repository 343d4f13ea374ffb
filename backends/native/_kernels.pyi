from collections.abc import Sequence

from ..memory import HostArray

def instruction_sets() -> list[str]: ...

class Epoch:
    def __init__(
        self,
        instruction_set: str,
        widths: Sequence[int],
        activations: Sequence[int],
        loss: int,
        rule: int,
        bunch_size: int,
        dropout: Sequence[float],
        input_noise: float,
        label_smoothing: float,
        threads: int,
        /,
    ) -> None: ...
    def run(
        self,
        parameters: HostArray,
        state: HostArray,
        changed: bool,
        inputs: HostArray,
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
        widths: Sequence[int],
        activations: Sequence[int],
        parameters: HostArray,
        /,
    ) -> None: ...
    def run(self, inputs: HostArray, outputs: HostArray, threads: int, /) -> None: ...
