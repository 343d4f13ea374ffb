"""Several nets that are trained at once, and become one."""

import numpy as np
import pytest

import april_bp as ab
from april_bp.datasets.splitting import fold_rows
from april_bp.datasets.subset import Subset
from april_bp.nn.bagging import bag_topology, merge, unmerge
from april_bp.runs import settings
from april_bp.runs.run import Run
from april_bp.tasks.base import Prepared
from april_bp.training.bag import members_folder
from april_bp.training.checkpoints import Checkpointing
from april_bp.training.history import EpochRecord

pytestmark = pytest.mark.filterwarnings("ignore::april_bp.TrainingWarning")
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 6)).astype(np.float32)
Y = (X[:, 0] * X[:, 1] > 0).astype(int)
WHOLE = ab.Dataset(X, Y)
MEMBERS = [
    ab.datasets.Splits(*(Subset(WHOLE, rows) for rows in parts))
    for parts in fold_rows(Y, None, "stratified", 3, seed=0)
]


def bag_run(listeners=(), **given):
    prepared = Prepared(ab.datasets.Splits(WHOLE, MEMBERS[0].validation), members=MEMBERS)
    given = {"folds": 3, "epochs": 12, "hidden": (8, 4), "dropout": 0.1} | given
    return Run(prepared, settings.complete(given, prepared.splits), listeners)


def same_weights(one, other):
    pairs = zip(one.get_weights(), other.get_weights(), strict=True)
    return all(np.array_equal(a, b) for pair in pairs for a, b in zip(*pair, strict=True))


@pytest.mark.parametrize(
    "layers", ["2 linear", "5 tanh 4 relu 2 linear", "7x3 embedding 4 silu 2 linear"]
)
def test_merged_nets_give_their_mean_and_can_be_parted_again(layers):
    x = RANDOM.integers(0, 7, (20, 3))
    members = [ab.MLP(f"3 inputs {layers}") for _ in range(3)]
    for net in members:
        net.set_weights([[RANDOM.normal(size=a.shape) for a in two] for two in net.get_weights()])
    bag, again = (ab.MLP(str(bag_topology(members[0]._topology, 3))) for _ in range(2))
    merge(members, bag)
    mean = np.mean([net.forward(x) for net in members], axis=0)
    np.testing.assert_allclose(bag.forward(x), mean, atol=1e-4)
    merge(unmerge(bag, members[0]._topology, 3), again)
    np.testing.assert_allclose(again.forward(x), mean, atol=1e-4)


@pytest.mark.parametrize("folds", [2, 5, 10, 25])
@pytest.mark.parametrize("grouped", [False, True])
def test_every_row_is_tested_once_by_a_member_that_never_saw_its_group(folds, grouped):
    groups = np.arange(300) // 3 if grouped else np.arange(300)
    members = fold_rows(Y, groups if grouped else None, "stratified", folds, seed=1)
    assert sorted(np.concatenate([test for *_, test in members])) == list(range(300))
    for parts in members:
        assert sum(len(set(groups[rows])) for rows in parts) == len(set(groups))
        assert len(parts[1]) == pytest.approx(300 / max(10, folds), abs=3)


def test_a_subset_trains_as_a_copy_of_its_rows_does(backend):
    rows, nets = np.arange(1, 300, 2), [ab.MLP("6 inputs 8 tanh 2 softmax") for _ in range(2)]
    for net, data in zip(nets, (Subset(WHOLE, rows), ab.Dataset(X[rows], Y[rows])), strict=True):
        ab.Trainer(net, backend=backend).train_epoch(data)
    np.testing.assert_allclose(nets[0].forward(X), nets[1].forward(X), atol=1e-5)


def test_a_member_learns_what_it_would_alone(backend):
    records = []
    run = bag_run([records.append], backend=backend)
    run.train()
    alone = settings.build_trainer(run.settings)
    alone.fit(MEMBERS[0].train, validation=MEMBERS[0].validation, epochs=12)
    np.testing.assert_allclose(run.trainer.net.forward(X), alone.net.forward(X), atol=1e-4)
    assert run.model.net.topology == "6 inputs 24 tanh 12 tanh 2 softmax"
    assert [each for each in records if isinstance(each, EpochRecord)] == list(run.history)
    assert run.report.rows == 300
    assert run.measures()["test_error"] == run.report.error


def test_an_interrupted_bag_resumes_to_the_same_bits(tmp_path, backend):
    def stop(event):
        if isinstance(event, EpochRecord) and event.epoch == 4:
            stopped.trainers[1].interrupt()

    path = tmp_path / "checkpoint.safetensors"
    stopped = bag_run([stop], backend=backend, threads=1)
    with pytest.raises(KeyboardInterrupt):
        stopped.train(Checkpointing(path))
    assert len(list(members_folder(path).glob("*.safetensors"))) == 2
    whole, resumed = bag_run(backend=backend), bag_run(backend=backend)
    whole.train()
    resumed.train(Checkpointing(path, resume=True))
    assert same_weights(whole.model.net, resumed.model.net)


def test_one_member_s_divergence_is_what_is_raised():
    with pytest.raises(ab.DivergedError):
        bag_run(learning_rate=1e30, activation="relu").train()


def test_a_time_budget_finds_every_member_trained():
    run = bag_run(epochs=10**6, time_budget=0.5, threads=1)
    run.train()
    epochs = [trainer._state.cursor.epoch for trainer in run.trainers]
    assert run.history.stop_reason == "time_budget"
    assert min(epochs) >= max(epochs) / 2


def test_a_run_s_folder_remembers_its_folds(tmp_path):
    options = {"out": tmp_path, "quiet": True, "hidden": 8, "schedule": "constant"}
    ab.train("digits", folds=2, epochs=2, **options)
    resumed = ab.train("digits", epochs=3, resume=True, **options)
    whole = ab.train("digits", folds=2, epochs=3, overwrite=True, **options)
    assert same_weights(resumed.net, whole.net)
    with pytest.raises(ab.AprilError, match="folds was 2"):
        ab.train("digits", folds=3, epochs=3, resume=True, **options)
