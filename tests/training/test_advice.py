"""A run that learned nothing is told so, with advice that applies to it."""

import numpy as np
import pytest

import april_bp as ab

RANDOM = np.random.RandomState(0)
X, NOISE = RANDOM.normal(size=(2000, 2)), RANDOM.normal(size=(2000, 1))


def warning_of(x, y, output, validates=True, **options):
    trainer = ab.Trainer(ab.MLP(f"2 inputs 4 tanh {output}"), ab.AdamW(0.003), **options)
    data = ab.Dataset(x, y)
    with pytest.warns(ab.TrainingWarning) as caught:
        trainer.fit(data, validation=data if validates else None, epochs=8)
    (warning,) = caught
    return str(warning.message)


@pytest.mark.parametrize("validates", [True, False])
@pytest.mark.parametrize(
    ("y", "output", "loss"),
    [(NOISE, "1 linear", "mse"), (NOISE, "1 linear", "huber"), (np.tanh(NOISE), "1 tanh", "mse")],
)
def test_values_are_compared_with_their_mean(y, output, loss, validates):
    warning = warning_of(X, y, output, validates, loss=loss)
    assert "better than always answering the mean" in warning
    assert "Scale" not in warning


def test_scaling_is_advised_for_what_is_unscaled():
    assert "Scale the inputs" in warning_of(X + 1e4, X[:, :1], "1 linear")
    assert "Scale the targets" in warning_of(X, X[:, :1] + 1e4, "1 linear")


def test_a_rare_class_that_is_never_predicted_gets_advice_that_works():
    table = {"x": X[:, 0], "y": 0.5 * X[:, 0] + NOISE[:, 0] > 1.95}
    with pytest.warns(ab.TrainingWarning, match="ROC-AUC.*--class-weight balanced") as caught:
        ab.train(table, epochs=5, quiet=True)
    assert "Scale" not in str(caught[0].message)
    balanced = ab.train(table, epochs=5, quiet=True, class_weight="balanced")
    assert balanced.evaluate(table).recall[1] > 0.5


def test_epochs_after_the_schedules_end_are_warned_of(tmp_path):
    def train(folder, epochs, **options):
        table = {"x": X[:200, 0], "y": X[:200, 0] ** 2}
        options |= {"epochs": epochs, "folds": 2, "hidden": 8}
        ab.train(table, out=tmp_path / folder, resume=True, quiet=True, **options)

    train("short", 5)
    with pytest.warns(ab.TrainingWarning, match=r"cosine schedule ended with epoch 5, so 95 more"):
        train("short", 100)
    for epochs in (5, 100):
        train("planned", epochs, schedule_epochs=100)


def test_a_run_with_class_weights_is_compared_with_chance():
    warning = warning_of(0 * X, NOISE[:, 0] > 1.5, "2 softmax", class_weight="balanced")
    assert "no better than chance: its validation ROC-AUC is 0.50" in warning
    assert "--class-weight" not in warning


def test_black_and_white_pages_get_no_advice_on_classes():
    clean = RANDOM.random_sample((20, 20)) > 0.1
    with pytest.warns(ab.TrainingWarning, match="the mean.*Train for longer"):
        ab.train(0.8 * clean, target=clean, task="clean", epochs=1, learning_rate=1e-9, quiet=True)


def test_a_language_model_is_compared_with_the_words_frequencies():
    """After any word "a" is the likeliest, so the error cannot beat the majority class."""
    lines = [" ".join(RANDOM.choice(["a", own], 30, p=[0.7, 0.3])) for own in "bcdefg" * 10]
    options = {"task": "language", "embedding": 8, "hidden": 16, "quiet": True}
    ab.train(lines, epochs=8, **options)
    with pytest.warns(ab.TrainingWarning, match="the words' frequencies.*Train for longer"):
        ab.train(lines[:9], epochs=1, learning_rate=1e-9, dropout=0, **options)
