"""The chart of a run's history."""

from april_bp.core.charts import draw_curve, label_measure, new_figure, png
from april_bp.training.history import History


def learning_curves(history: History) -> bytes:
    """Return a PNG of a run's losses and, where there is one, its validation error."""
    errors = [record.validation_error for record in history]
    has_errors = any(error is not None for error in errors)
    figure, panels = new_figure(2 if has_errors else 1)
    draw_curve(panels[0], [record.train_loss for record in history], label="training")
    losses = [record.validation_loss for record in history]
    if any(loss is not None for loss in losses):
        draw_curve(panels[0], losses, label="validation")
        if history.best_epoch is not None:
            for axes in panels:
                axes.axvline(history.best_epoch, color="grey", linestyle=":", label="best epoch")
    label_measure(panels[0], "loss")
    panels[0].legend(frameon=False)
    if has_errors:
        draw_curve(panels[1], errors, color="C1")
        label_measure(panels[1], "validation_error")
    return png(figure)
