"""Layer: what every kind of layer provides, written once against the linear-algebra wrapper."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeAlias

import numpy as np

from april_bp.backends.base import Backend
from april_bp.backends.memory import Array, HostArray
from april_bp.backends.plan import DenseStack, Dropout
from april_bp.core import checks
from april_bp.core.errors import BackendError, SettingError

MAX_WIDTH = 2**30

Place: TypeAlias = Any  # an index into an array


class Parameter(NamedTuple):
    shape: tuple[int, ...]
    decays: bool


NO_BIAS = Parameter((0,), decays=False)


class Tape(NamedTuple):
    """What a layer has while it trains on a bunch, beside its weights, inputs and outputs."""

    gradients: Sequence[Array]  # one for each parameter, to be overwritten
    saved: Sequence[Array]  # (rows, width) for each of `saved_widths`, from forward to backward
    ones: Array  # (rows,), with which `gemv` adds rows up
    dropout: Dropout


class OnnxGraph(Protocol):
    """Each method returns the name of a value in the graph."""

    lengths: str  # the (rows,) steps of each row, in a recurrent net

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str: ...
    def constant(self, values: Any, dtype: Any = np.float32) -> str: ...


class Layer(ABC):
    """Maps (rows, inputs) to (rows, outputs). It is a frozen dataclass, and holds no values.

    `weights` are its parameters' arrays. The passes only call the backend, and allocate nothing,
    since a GPU records them once and replays them.
    """

    inputs: int

    takes_dropout: ClassVar[bool] = False  # whether it applies the tape's, as a hidden layer
    format_version: ClassVar[int] = 2  # the first version of stored files that may hold it

    @classmethod
    @abstractmethod
    def parse(cls, inputs: int, size: str, name: str) -> Self:
        """Make the layer that two words of a topology stand for, or raise a SettingError."""

    @abstractmethod
    def __str__(self) -> str:
        """Return those two words."""

    @property
    @abstractmethod
    def outputs(self) -> int: ...

    @property
    @abstractmethod
    def parameters(self) -> tuple[Parameter, ...]:
        """Pairs of weights and a bias, as users get them and files store them."""

    @abstractmethod
    def initialize(self, weights: Sequence[HostArray], stream: np.random.RandomState) -> None:
        """Write the initial values over zeros."""

    @abstractmethod
    def forward(
        self, backend: Backend, weights: Sequence[Array], x: Array, y: Array, tape: Tape | None
    ) -> None:
        """y <- f(x). Without a tape the net is predicting."""

    @abstractmethod
    def backward(
        self, backend: Backend, weights: Sequence[Array], x: Array, dy: Array, tape: Tape
    ) -> None:
        """Write the tape's gradients, summed over the rows. It may overwrite `x` and `dy`."""

    def input_gradient(
        self, backend: Backend, weights: Sequence[Array], x: Array, dy: Array, tape: Tape
    ) -> None:
        """x <- the loss's gradient by x. It follows `backward`, unless the layer is the first."""
        raise NotImplementedError(f"{self} has no input gradient")

    @property
    def saved_widths(self) -> tuple[int, ...]:
        return ()

    @property
    def scratch_width(self) -> int:
        """The most values that `bound` allocates for each row."""
        return 0

    def bound(self, backend: Backend, lengths: Array, trains: bool) -> Self:
        """Return the layer with any memory of its own that its passes need.

        `lengths` is (most rows, 1). In a recurrent net it holds each row's steps during a pass.
        """
        return self

    @property
    def multiply_adds(self) -> int:
        """Of the forward pass, for one row."""
        return sum(math.prod(each.shape) for each in self.parameters if each.decays)

    @property
    def id_count(self) -> int:
        """If its inputs are ids, how many there are. It then comes first, and they are checked."""
        return 0

    def fused(self, behind: DenseStack) -> DenseStack | None:
        """Put the layer before a stack that the backends' own kernels run, if they know it."""
        return None

    def abreast(self, count: int, inputs: int) -> Layer:
        """Return the layer of a bag that holds `count` of these, behind so many inputs."""
        raise SettingError(f"nets with the layer {str(self)!r} cannot be averaged; pass --folds 1")

    def places(self, member: int, count: int, columns: HostArray) -> tuple[list[Place], HostArray]:
        """Say where in that layer a member's parameters and outputs lie, given its inputs'."""
        raise NotImplementedError

    def to_onnx(self, graph: OnnxGraph, weights: Sequence[HostArray], x: str) -> str:
        raise BackendError(f"the layer {str(self)!r} has no ONNX form")


def parse_width(word: str, what: str = "a layer's width") -> int:
    if not (word.isascii() and word.isdigit() and len(word) < 20):
        raise SettingError(f"expected {what}, a whole number, but found {word!r}")
    if int(word) > MAX_WIDTH:
        raise SettingError(f"a layer of {int(word):,} units is too large for memory")
    return checks.whole_number(what, int(word), minimum=1)
