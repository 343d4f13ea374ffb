"""Bands: intervals around forecasts, from the sizes of earlier errors.

half width = (the window's roughness + the usual one) * profile[step] * quantile[coverage]
"""

from typing import NamedTuple

import numpy as np

from april_bp.backends.memory import HostArray

COVERAGES = np.r_[np.linspace(0, 0.99, 100), 0.995, 0.999, 1]  # saved models rely on these
TRUSTED_HORIZONS = 10  # so many horizons of held-out errors count as much as all of training's
DOUBT = 1.0  # over training's horizons; weights from few err more on new rows than on any so far


class Errors(NamedTuple):
    """Of one target's forecasts, in scales."""

    sizes: HostArray  # (rows, horizon), with NaN where a value is missing
    roughness: HostArray  # (rows, 1)


class Bands(NamedTuple):
    usual: HostArray  # (targets,)
    profiles: HostArray  # (targets, horizon)
    quantiles: HostArray  # (targets, coverages)

    @classmethod
    def fit(cls, trained: list[Errors], held_out: list[Errors]) -> "Bands":
        return cls(*map(np.array, zip(*map(_fit_target, trained, held_out), strict=True)))

    def half_widths(self, targets: HostArray, roughness: HostArray, coverage: float) -> HostArray:
        """Return (rows, horizon), in scales."""
        quantiles = np.array([np.interp(coverage, COVERAGES, own) for own in self.quantiles])
        factors = quantiles[targets, None] * (roughness + self.usual[targets, None])
        return np.asarray(factors * self.profiles[targets])


def _fit_target(trained: Errors, held_out: Errors) -> tuple[float, HostArray, HostArray]:
    """Overlapping forecasts err alike, so a short held-out part is evened out with training's."""
    usual = float(trained.roughness.sum() / max(1, len(trained.sizes))) or 1.0
    horizons = len(held_out.sizes) / trained.sizes.shape[1]
    trust = horizons / (horizons + TRUSTED_HORIZONS)
    sizes = [each.sizes / (each.roughness + usual) for each in (trained, held_out)]
    means = [np.nansum(each, 0) / np.maximum(1, (~np.isnan(each)).sum(0)) for each in sizes]
    profile = np.maximum((1 - trust) * means[0] + trust * means[1], 1e-12)
    own, later = (
        np.quantile(ratios, COVERAGES) if len(ratios) else 0 * COVERAGES
        for ratios in ((each / profile)[~np.isnan(each)] for each in sizes)
    )
    doubt = 1 + DOUBT * trained.sizes.shape[1] / max(trained.sizes.shape)
    return usual, profile, doubt * np.maximum(later, trust * later + (1 - trust) * own)
