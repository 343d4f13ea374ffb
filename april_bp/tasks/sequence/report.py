"""The report on recordings: a table's, with the spread of the cross-validation."""

from __future__ import annotations

from dataclasses import dataclass, replace
from statistics import fmean, stdev

from april_bp.core import page
from april_bp.datasets.tables.targets import Target
from april_bp.models.held_out import HeldOut
from april_bp.models.measures import Measures
from april_bp.models.report import Report, make_report


@dataclass(frozen=True)
class SequenceReport(Report):
    """The `cv_` figures are accuracies for classes, and RMSEs for a quantity."""

    accuracy: float | None = None
    cv_scores: list[float] | None = None  # of each net, on the fold that it left out
    cv_mean: float | None = None
    cv_spread: float | None = None  # their standard deviation
    cv_group: str | None = None  # the fact that the folds respect

    @classmethod
    def _of(cls, report: Measures) -> SequenceReport:
        assert isinstance(report, Report)
        accuracy = None if report.error is None else 1 - report.error
        return replace(cls(**vars(report)), accuracy=accuracy)

    def _with_folds(self, folds: HeldOut, target: Target, group: str | None) -> SequenceReport:
        reports = [self._of(make_report(HeldOut([part]), target, [])) for part in folds.parts]
        scores = [each.rmse[0] if each.rmse else each.accuracy or 0.0 for each in reports]
        return replace(
            self, cv_scores=scores, cv_mean=fmean(scores), cv_spread=stdev(scores), cv_group=group
        )

    def __str__(self) -> str:
        return "\n\n".join(filter(None, [super().__str__(), self._summary()]))

    def _html(self) -> str:
        return super()._html() + (page.preformatted(text) if (text := self._summary()) else "")

    def _summary(self) -> str:
        lines = [] if self.accuracy is None else [f"accuracy: {self.accuracy:.3f}"]
        if self.cv_scores:
            measure, form = ("RMSE", ".4g") if self.accuracy is None else ("accuracy", ".3f")
            scores = ", ".join(format(score, form) for score in self.cv_scores)
            lines.append(
                f"cross-validated {measure}: {self.cv_mean:{form}} ± {self.cv_spread:{form}} over "
                f"{len(self.cv_scores)} folds by {self.cv_group or 'recording'} "
                f"(the standard deviation of {scores})"
            )
        return "\n".join(lines)
