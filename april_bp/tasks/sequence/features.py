"""Fixed features of a recording: segment means, band powers and random convolution kernels.

The kernels follow MiniRocket (Dempster, Schmidt and Webb, 2021): nine dilated taps of -1 and 2, and
as features the shares of steps at which the output lies above thresholds. No feature is learned
from labels, and none depends on the other recordings of its batch.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from april_bp.backends.blas_libraries import numpy_library
from april_bp.backends.memory import HostArray
from april_bp.core.machine import require_memory
from april_bp.datasets import Dataset

TAPS = 9
KERNELS = np.array(
    [[2 if tap in high else -1 for tap in range(TAPS)] for high in combinations(range(TAPS), 3)],
    np.float32,
)  # (84, TAPS); each sums to 0
BANKS, BANK_KERNELS, THRESHOLDS, MAX_MIXED = 64, 12, 3, 8
# Kernels see whole numbers up to LIMIT * GRID. Their sums then stay below 2**24 and are exact in
# float32, so that every BLAS gives the same bits, and a run resumes on any machine.
LIMIT, GRID = 32, 4096
MAX_BANDS, MAX_SEGMENTS = 12, 8
MAX_SUMMARIES = 1024  # of bands, and of segments: many channels get fewer each
FITTED_STEPS = 1 << 14  # from which the thresholds are taken
BLOCK_STEPS = 1 << 14  # convolved at once
MAX_DEVIATIONS, MAX_EMPHASIS = 5, 6
MEANS_WEIGHT, POWERS_WEIGHT = 1.0, 0.5  # each kind together, beside all of the kernels' features
# With more features than recordings, a net fits its labels long before a bias has moved. An offset
# in every feature is an intercept that it learns at once, and with it how common each class is.
OFFSET = 0.3
GAIN = 0.1  # small inputs leave little of the random first weights in an answer
_STREAM = 101  # apart from the streams of the weights and the split


@dataclass(frozen=True)
class Bank:
    """Kernels that share a dilation, and an input: some channels, each added or subtracted."""

    dilation: int
    channels: list[int]
    signs: list[int]
    kernels: list[int]  # rows of KERNELS
    thresholds: list[list[int]]  # (THRESHOLDS, kernels)

    def outputs(self, block: HostArray, lengths: HostArray) -> HostArray:
        """Map (channels, recordings, steps) to (kernels, recordings, steps); -inf past an end."""
        _, count, steps = block.shape
        reach = TAPS // 2 * self.dilation
        mixed = np.zeros((count, steps + 2 * reach), np.float32)
        for channel, sign in zip(self.channels, self.signs, strict=True):
            mixed[:, reach : reach + steps] += sign * block[channel]
        taps = np.stack([mixed[:, tap * self.dilation :][:, :steps] for tap in range(TAPS)])
        with numpy_library().limited_to(1):  # so thin a product keeps more threads only waiting
            outputs = (KERNELS[self.kernels] @ taps.reshape(TAPS, -1)).reshape(-1, count, steps)
        if lengths.min() < steps:
            outputs += np.where(np.arange(steps) < lengths[:, None], 0, -np.inf).astype(np.float32)
        return np.asarray(outputs)

    def shares(self, block: HostArray, lengths: HostArray) -> HostArray:
        """Return (recordings, THRESHOLDS * kernels)."""
        outputs, levels = self.outputs(block, lengths), np.array(self.thresholds, np.float32)
        counts = [
            np.bitwise_count(np.packbits(outputs > level[:, None, None], axis=2)).sum(axis=2)
            for level in levels
        ]
        return np.asarray(np.concatenate(counts).T / lengths[:, None])


@dataclass(frozen=True)
class Features:
    segments: int
    edges: list[float]  # between the bands, in cycles a step
    banks: list[Bank]
    centers: list[float]
    scales: list[float]
    offset: float = 0.0
    gain: float = 1.0

    @property
    def width(self) -> int:
        return len(self.centers)

    @classmethod
    def fit(cls, series: Sequence[HostArray], seed: int) -> tuple[Features, HostArray]:
        """Suit the features to scaled (steps, channels) recordings, and also return theirs."""
        steps, channels = int(np.median([len(each) for each in series])), series[0].shape[1]
        sequence = np.random.SeedSequence(seed, spawn_key=(_STREAM,))
        random = np.random.RandomState(np.random.PCG64(sequence))
        most = max(1, MAX_SUMMARIES // channels)
        bands = max(1, min(MAX_BANDS, most, steps // 8))
        edges = np.geomspace(min(2 / steps, 0.25), 0.5, bands + 1)[1:-1].round(9).tolist()
        chosen = random.permutation(len(series))[: max(8, FITTED_STEPS // steps)]
        sample = _block([series[at][: 4 * steps] for at in chosen])
        banks = [_random_bank(random, steps, *sample) for _ in range(BANKS)]
        features = cls(min(MAX_SEGMENTS, most, steps), edges, banks, [], [], OFFSET, GAIN)
        raw = features._unscaled(series)
        centers = raw.mean(axis=0, dtype=np.float64).round(5)
        scales = np.maximum(raw.std(axis=0, dtype=np.float64).round(5), 0.01)
        features = replace(features, centers=centers.tolist(), scales=scales.tolist())
        return features, features._scaled(raw)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Features:
        return cls(**{**stored, "banks": [Bank(**bank) for bank in stored["banks"]]})

    def dataset(self, series: Sequence[HostArray], y: HostArray) -> Dataset:
        return Dataset(self._scaled(self._unscaled(series)), y)

    def _scaled(self, raw: HostArray) -> HostArray:
        raw -= np.array(self.centers, np.float32)
        raw /= np.array(self.scales, np.float32)
        np.clip(raw, -MAX_DEVIATIONS, MAX_DEVIATIONS, out=raw)
        # A few means and powers would drown among the kernels' features, so they count for more.
        shares = self._share_count
        means = (self.width - shares) // (self.segments + len(self.edges) + 1) * self.segments
        parts = np.split(raw[:, :-shares], [means], axis=1)
        for part, weight in zip(parts, (MEANS_WEIGHT, POWERS_WEIGHT), strict=True):
            part *= weight * min(MAX_EMPHASIS, math.sqrt(shares / part.shape[1]))
        raw += self.offset
        raw *= self.gain
        return raw

    @property
    def _share_count(self) -> int:
        return sum(np.size(bank.thresholds) for bank in self.banks)

    def _unscaled(self, series: Sequence[HostArray]) -> HostArray:
        """A row holds the segments' means, the bands' powers, and the banks' shares."""
        width = series[0].shape[1] * (self.segments + len(self.edges) + 1) + self._share_count
        require_memory(4 * len(series) * width, f"the features of {len(series):,} recordings")
        rows = np.empty((len(series), width), np.float32)
        for members in _of_similar_length(series):
            some = [series[at] for at in members]
            summaries = [np.concatenate([self._means(one), self._powers(one)]) for one in some]
            block, lengths = _block(some)
            shares = [bank.shares(block, lengths) for bank in self.banks]
            rows[members] = np.hstack([np.reshape(summaries, (len(some), -1)), *shares])
        return rows

    def _means(self, values: HostArray) -> HostArray:
        """Return (segments, channels). In a very short recording, segments share a step."""
        starts = np.arange(self.segments) * len(values) // self.segments
        sizes = np.maximum(np.diff(starts, append=len(values)), 1)
        return np.asarray(np.add.reduceat(values, starts, dtype=np.float64) / sizes[:, None])

    def _powers(self, values: HostArray) -> HostArray:
        """Return (bands, channels) logarithms of the power under a Hann window."""
        window = np.hanning(len(values) + 2)[1:-1, None]
        centered = values - values.mean(axis=0, dtype=np.float64)
        spectrum = np.fft.rfft(centered * window, axis=0)
        powers = (spectrum.real**2 + spectrum.imag**2) / (window**2).sum()
        starts = np.searchsorted(np.fft.rfftfreq(len(values)), [0, *self.edges])
        starts = np.minimum(starts, len(powers) - 1)
        sizes = np.maximum(np.diff(starts, append=len(powers)), 1)
        return np.asarray(np.log(np.add.reduceat(powers, starts) / sizes[:, None] + 1e-10))


def _random_bank(
    random: np.random.RandomState, steps: int, block: HostArray, lengths: HostArray
) -> Bank:
    """Dilations and the numbers of channels are drawn on a log scale, so small ones are common."""
    dilation = int(max(1, steps / (TAPS - 1)) ** random.uniform())
    count = int((min(len(block), MAX_MIXED) + 1) ** random.uniform())
    bank = Bank(
        dilation,
        random.permutation(len(block))[:count].tolist(),
        random.choice([-1, 1], count).tolist(),
        random.permutation(len(KERNELS))[:BANK_KERNELS].tolist(),
        [],
    )
    outputs = np.sort(bank.outputs(block, lengths).reshape(BANK_KERNELS, -1))[:, -lengths.sum() :]
    # One quantile from each third, or whatever share THRESHOLDS makes.
    shares = np.arange(THRESHOLDS)[:, None] + random.uniform(size=(THRESHOLDS, BANK_KERNELS))
    ranks = (shares / THRESHOLDS * outputs.shape[1]).astype(int)
    return replace(bank, thresholds=outputs[np.arange(BANK_KERNELS), ranks].astype(int).tolist())


def _block(series: Sequence[HostArray]) -> tuple[HostArray, HostArray]:
    """Return (channels, recordings, steps) whole numbers, zero past each end, and the lengths."""
    lengths = np.array([len(each) for each in series])
    block = np.zeros((series[0].shape[1], len(series), lengths.max()), np.float32)
    for at, values in enumerate(series):
        block[:, at, : len(values)] = np.rint(values.clip(-LIMIT, LIMIT) * GRID).T
    return block, lengths


def _of_similar_length(series: Sequence[HostArray]) -> Iterator[list[int]]:
    members: list[int] = []
    for at in sorted(range(len(series)), key=lambda at: len(series[at])):
        if members and (len(members) + 1) * len(series[at]) > BLOCK_STEPS:
            yield members
            members = []
        members.append(at)
    yield members
