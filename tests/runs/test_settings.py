"""The table of settings: text, plain forms, defaults, and the nets that follow from data."""

import inspect
import json

import numpy as np
import pytest

import april_bp as ab
from april_bp.datasets import Splits
from april_bp.runs import settings
from april_bp.runs.setting_kinds import as_text
from april_bp.training.optimizers import OPTIMIZERS
from april_bp.training.schedules import SCHEDULES

DEFAULTS = {"topology": "3 inputs 8 relu 1 logistic", "learning_rate": 0.5, "epochs": 7}


def splits(y=(0, 1, 0, 1)):
    part = ab.Dataset(np.ones((len(y), 3)), np.array(y))
    return Splits(part, part)


def test_every_argument_of_the_trainer_its_optimizers_and_its_schedules_is_a_setting():
    reached = set()
    for chooser, names in (("optimizer", OPTIMIZERS), ("schedule", SCHEDULES)):
        for name in names:
            values = settings.complete({chooser: name}, splits())
            arguments = settings.trainer_arguments(values)
            assert arguments[chooser] == names[name]()
            assert {"net", *arguments} == set(inspect.signature(ab.Trainer).parameters)
            reached |= set(values)
    reached |= set(settings.complete({"image": (1, 3)}, splits()))
    assert reached | {"hidden", "activation", "recipe"} == set(settings.SETTINGS)


def test_given_values_go_over_the_datas_defaults_which_go_over_ours():
    values = settings.complete({"epochs": 2}, splits(), DEFAULTS)
    assert (values["epochs"], values["learning_rate"], values["bunch_size"]) == (2, 0.5, 32)


def test_a_default_that_cannot_apply_gives_way():
    defaults = {"label_smoothing": 0.1, "patience": 5}
    values = settings.complete({"topology": "3 inputs 2 linear"}, Splits(splits().train), defaults)
    assert (values["label_smoothing"], values["patience"]) == (0, None)


def test_another_optimizer_does_not_inherit_the_datas_rate():
    values = settings.complete({"optimizer": "adamw"}, splits(), DEFAULTS)
    assert (values["learning_rate"], values["epochs"]) == (0.001, 7)
    assert "momentum" not in values


def test_a_setting_that_one_optimizer_alone_has_chooses_it():
    defaults = {"optimizer": "adamw", "learning_rate": 0.003}
    assert settings.complete({"l2": 0.1}, splits(), defaults)["optimizer"] == "adamw"
    values = settings.complete({"momentum": 0.9}, splits(), defaults)
    assert (values["optimizer"], values["learning_rate"]) == ("sgd", 0.01)


@pytest.mark.parametrize(
    ("given", "topology"),
    [
        ({}, "3 inputs 8 relu 1 logistic"),
        ({"hidden": "5x4"}, "3 inputs 5 relu 4 relu 1 logistic"),
        ({"hidden": 5, "activation": "silu"}, "3 inputs 5 silu 1 logistic"),
        ({"hidden": "none"}, "3 inputs 1 logistic"),
        ({"topology": " 3 INPUTS  2 softmax"}, "3 inputs 2 softmax"),
    ],
)
def test_hidden_and_activation_reshape_the_default_net(given, topology):
    assert settings.complete(given, splits(), DEFAULTS)["topology"] == topology


@pytest.mark.parametrize(
    ("y", "output"),
    [
        ([0, 2, 1], "3 softmax"),
        ([0.5, 2.0], "1 linear"),
        ([0.0, 1.0], "1 logistic"),
        ([[0, 1], [1, 0]], "2 softmax"),
        ([[1, 1], [1, 0]], "2 logistic"),
        ([[1, 3], [1, 0]], "2 linear"),
    ],
)
def test_without_a_default_net_the_output_layer_suits_the_targets(y, output):
    assert settings.complete({"hidden": 4}, splits(y))["topology"] == f"3 inputs 4 tanh {output}"


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("learning_rate", "1", np.float32(1)),
        ("seed", str(2**64 - 1), np.uint64(2**64 - 1)),
        ("dropout", "0.25X0.5", np.array([0.25, 0.5])),
        ("hidden", "256,128", [256, 128]),
        ("hidden", "None", []),
        ("schedule", " Inverse-Scaling", "inverse_scaling"),
        ("patience", "none", None),
        ("nesterov", "yes", np.True_),
        ("class_weight", "1x5", (1, 5)),
        ("device", "0", 0),
    ],
)
def test_text_and_python_give_one_plain_value_which_reads_back(name, text, value):
    plain = settings.checked({name: value})[name]
    assert json.dumps(settings.from_text(name, text)) == json.dumps(plain)
    assert settings.from_text(name, as_text(plain)) == plain


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(ValueError, match="did you mean 'bunch_size'"):
        settings.complete({"batch_size": 8}, splits())
