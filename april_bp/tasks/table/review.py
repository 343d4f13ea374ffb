"""Finishes a table's model on held-out rows, and shows what those rows say about it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from april_bp.backends.memory import HostArray
from april_bp.core import charts, page
from april_bp.core.errors import DataWarning, SettingError
from april_bp.core.terminal import warn
from april_bp.datasets.source import Source
from april_bp.datasets.tables.targets import Classes, Flags, Values
from april_bp.models.decisions import best_threshold, yes_probabilities
from april_bp.models.held_out import HeldOut
from april_bp.models.importance import importance
from april_bp.models.intervals import Spread
from april_bp.models.measures import Measures
from april_bp.models.model import Model
from april_bp.nn.network import MLP
from april_bp.tasks.base import Prepared

MOST_POINTS, MOST_PLOTS, MOST_BARS = 3000, 6, 30
# What a page spends on importance: at most so many rows, multiply-adds and inputs that are read.
PAGE_ROWS, PAGE_WORK, PAGE_INPUTS = 3000, 3e10, 3e8
FEWEST_ROWS = 100


@dataclass(frozen=True)
class PreparedTable(Prepared):
    threshold: str | float | None = None  # a rule, or the probability itself

    def __post_init__(self) -> None:
        if self.threshold is None or self.preprocessing is None:
            return
        target = self.preprocessing.target
        if isinstance(target, Values) or (isinstance(target, Classes) and len(target.labels) > 2):
            found = "is a quantity" if isinstance(target, Values) else f"has {len(target.labels)}"
            raise SettingError(f"a threshold decides between two classes, but the target {found}")
        if isinstance(self.threshold, str) and not (self.splits.validation or self.members):
            raise SettingError(
                f"threshold {self.threshold} is chosen on validation rows, but there are none"
            )

    def review(self, model: Model, held_out: HeldOut | None) -> Measures | None:
        target = model._preprocessing.target
        if model._objective.loss == "poisson" and not self.start:
            self._match_totals(model.net, held_out)
        if isinstance(target, Values):
            model._spreads = self._spreads(held_out) if held_out else ()
        elif self.threshold is not None:
            target = replace(target, thresholds=self._thresholds(target, held_out))
            model._given = model._preprocessing = replace(model._preprocessing, target=target)
        return super().review(model, held_out)

    def sections(self, model: Model, held_out: HeldOut | None) -> Iterator[str]:
        judged = HeldOut([(model.net, self.splits.test)]) if self.splits.test else held_out
        if not judged:
            return
        if isinstance(target := model._preprocessing.target, Values):
            yield page.section("Residuals", "\n".join(_residual_plots(target, judged)))
        if features := model._preprocessing.features:
            yield page.section("Importance", _importance_bars(model, len(features), judged))

    def _match_totals(self, net: MLP, held_out: HeldOut | None) -> None:
        """Stopping early and averaging logarithms both leave the predicted counts too low."""
        trained = [self.splits.train]
        if held_out and self.is_cross_validated:
            trained = [fold for _, fold in held_out.parts]
            for (member, _), part in zip(held_out.parts, self.members, strict=True):
                _match_total(member, [part.train])
        _match_total(net, trained)

    def _thresholds(self, target: Classes | Flags, held_out: HeldOut | None) -> list[float]:
        count = len(target.columns) if isinstance(target, Flags) else 1
        if not isinstance(self.threshold, str):
            return [self.threshold or 0.5] * count
        assert held_out is not None
        outputs, wanted = held_out.answers()
        shares, is_yes = yes_probabilities(target, outputs), wanted[:, -count:] > 0.5
        found = [
            best_threshold(self.threshold, shares[:, at], is_yes[:, at], held_out.weights)
            for at in range(count)
        ]
        if None in found:
            warn("the held-out rows do not tell two classes apart, so 0.5 decides", DataWarning)
        return [0.5 if threshold is None else threshold for threshold in found]

    def _spreads(self, held_out: HeldOut) -> list[Spread]:
        outputs, wanted = held_out.answers()
        errors = (wanted - outputs) * self._error_of_bag_over_member(held_out)
        return [Spread.fit(*pair) for pair in zip(outputs.T, errors.T, strict=True)]

    def _error_of_bag_over_member(self, held_out: HeldOut) -> HostArray | float:
        """A fold's errors are one member's, and the mean of all members errs less.

        The mean of k has the squared error a + b / k. No row is new to all members, but one's
        validation rows are in the next one's test fold, and such pairs show what b is.
        """
        if not self.is_cross_validated:
            return 1.0
        nets = [net for net, _ in held_out.parts]
        pairs = [
            np.stack([net.forward(rows) - rows.y for net in (own, following)])
            for own, following, part in zip(nets, nets[1:] + nets[:1], self.members, strict=True)
            if (rows := part.validation)
        ]
        if not pairs:
            return 1.0
        errors = np.concatenate(pairs, axis=1)  # (2, rows, targets)
        # Absolute errors keep the ratio from resting on a few outliers.
        ratio = np.abs(errors.mean(axis=0)).mean(axis=0) / (np.abs(errors).mean((0, 1)) + 1e-30)
        b = np.clip(2 * (1 - ratio**2), 0, 1)  # where a + b = 1
        return np.asarray(np.sqrt(1 - b + b / len(nets)))


def _match_total(net: MLP, parts: Sequence[Source]) -> None:
    """Give an exp output the bias at which the Poisson loss of these rows is least."""
    rows = HeldOut([(net, part) for part in parts])
    predicted, true = (np.average(each, 0, rows.weights) for each in rows.answers())
    *hidden, (weights, bias) = net.get_weights()
    shift = np.log(np.divide(true, predicted, out=np.ones(len(bias)), where=true * predicted > 0))
    net.set_weights([*hidden, (weights, (bias + shift).astype(bias.dtype))])


def _residual_plots(target: Values, data: HeldOut) -> Iterator[str]:
    step = -(-len(data) // MOST_POINTS)
    predicted, true = (target.decode(values[::step]).T for values in data.answers())
    for name, answers, values in zip(target.columns[:MOST_PLOTS], predicted, true, strict=False):
        figure, (against, residuals) = charts.new_figure(2)
        against.axline((answers[0], answers[0]), slope=1, color="grey", linestyle=":")
        residuals.axhline(0, color="grey", linestyle=":")
        for axes, heights in ((against, values), (residuals, values - answers)):
            axes.plot(answers, heights, ".", alpha=0.4, markersize=4)
            axes.set(xlabel="predicted", ylabel="true" if axes is against else "true - predicted")
            axes.locator_params(nbins=6)
        yield page.picture(name, charts.png(figure))


def _importance_bars(model: Model, columns: int, data: HeldOut) -> str:
    net = data.parts[0][0]._topology
    rows = int(min(PAGE_WORK / net.parameter_count, PAGE_INPUTS / net.inputs) / columns)
    if rows < FEWEST_ROWS:
        return page.aside("Left out to save time; april-bp evaluate --importance measures it.")
    gains = importance(data, model._objective, model._preprocessing, min(rows, PAGE_ROWS))
    about = "How much the loss on held-out rows grows when a column is shuffled."
    about += f" These are the first {MOST_BARS} of {columns:,}." * (columns > MOST_BARS)
    return page.aside(about) + page.bars(dict(list(gains.items())[:MOST_BARS]))
