"""`sweep`: check everything, train what the folder lacks, and write the results."""

from collections.abc import Collection, Sequence
from typing import Any

from april_bp.core import checks
from april_bp.core.errors import SettingError, StorageError
from april_bp.core.files import PathLike, as_path, write_atomically
from april_bp.core.interrupts import HeldSignals
from april_bp.core.terminal import tell
from april_bp.datasets.recipes import NEWEST_RECIPE
from april_bp.models.model import Model
from april_bp.nn.bagging import bag_topology
from april_bp.nn.network import MLP
from april_bp.runs.folder import MODEL
from april_bp.runs.journal import Journal, data_name, spelled_arguments, spelled_settings
from april_bp.runs.run import split_options
from april_bp.runs.settings import Values
from april_bp.runs.status import Status
from april_bp.sweeps import grids, report
from april_bp.sweeps.folder import REPORT, RESULTS, Folder
from april_bp.sweeps.jobs import Job, make_jobs
from april_bp.sweeps.progress import Progress
from april_bp.sweeps.results import Ranking, SweepResults
from april_bp.sweeps.scheduling import Resources, Scheduler
from april_bp.sweeps.standings import Standings
from april_bp.sweeps.trials import PENDING, Outcome, Trial
from april_bp.tasks import prepare, task_for
from april_bp.tasks.base import Prepared
from april_bp.training.events import Interrupted, Started


def sweep(
    data: Any,
    grid: grids.Grid,
    *,
    out: PathLike,
    draws: int | None = None,
    workers: int | None = None,
    max_gpus: int | None = None,
    scheduler: str | None = None,
    checkpoint_interval: float | None = None,
    data_dir: PathLike | None = None,
    progress: bool = False,
    **options: Any,
) -> SweepResults:
    """Train a net for each point of `grid`, and keep the one that does best on validation data.

    - `data` is a data set's Splits, or whatever `train` takes: a name, a file, a frame.
    - `grid` maps settings to lists of values, or is a list of configurations. With `draws`, so
      many points are taken at random, and a setting may have a range: "0..0.5", "log:1e-4..0.1".
    - `options` are `train`'s. A setting holds for every trial whose point does not name it.
    - `out` gets results.csv, report.html and model.safetensors. The trials that it holds from
      earlier calls, with the same settings and data, are not trained again.
    - `workers` is how many trials run at once: on the CPU, on each GPU, or on the cluster.
    - `max_gpus` limits how many of the free GPUs are used.
    - `scheduler` is the address of a Dask scheduler, whose workers then do the training.
    """
    fixed, about_data = split_options(options)
    points = grids.points(grid, draws, fixed.get("seed", 0))
    resources = Resources(workers, max_gpus, scheduler, checkpoint_interval)
    is_shown = checks.flag("progress", progress)
    folder = Folder(as_path(out))
    recipe_version = folder.check() or NEWEST_RECIPE

    shared = shared_settings(points, fixed, about_data)
    prepared = prepare(data, about_data, shared, data_dir, recipe_version)
    prepared.check_out(folder.path)
    prepared.announce(tell if is_shown else lambda notes: None)
    jobs = make_jobs(points, fixed, prepared)
    varied = list(dict.fromkeys(name for job in jobs for name in job.point))
    dispatcher = Scheduler(prepared, folder, resources)
    unsettled = [job for job in jobs if not folder.is_settled(job)]
    places = dispatcher.divide(unsettled)

    others = {"draws": draws, "data_dir": data_dir, **vars(resources), "grid": grids.spelled(grid)}
    status = _status(prepared, data, jobs, varied, places)
    status.arguments = spelled_arguments(fixed, data=data, **about_data, **others)
    status.task, status.cores = task_for(data, about_data.get("task")), dispatcher.cores(places)
    journal, signals, reused = Journal(folder.path), HeldSignals(), len(jobs) - len(unsettled)

    with folder.claimed(prepared.recipe_version), journal.kept(status, signals.interrupt):
        with signals:
            trials = [_stored_trial(folder, job) for job in jobs]
            standings = Standings(folder.path / RESULTS, trials, varied, journal)
            journal(Started(reused, len(jobs)))
            with Progress(unsettled, reused, is_shown, standings) as shown:
                dispatcher.run(places, shown, signals)
            trials = [_stored_trial(folder, job) for job in jobs]
            ranking = standings.write(trials)
            if signals.pending:
                how = "the same command goes on from there"
                tell(text := f"Interrupted. The trials so far are in {folder.path}; {how}.")
                journal(Interrupted(text))
                signals.deliver()
                raise KeyboardInterrupt  # the program's own handler has returned
        leaders = _leaders(folder, jobs, ranking)
        model = None
        if leaders:
            model = _finished_model(prepared, leaders[0])
            model.save(folder.path / MODEL)
        else:  # an earlier grid's model would pass for this one's
            (folder.path / MODEL).unlink(missing_ok=True)
        curves = {leader.trial.id: leader.arrays["curves"] for leader in leaders}
        title = f"Sweep: {folder.path.absolute().name}"
        write_atomically(folder.path / REPORT, report.page(title, trials, ranking, varied, curves))
    return SweepResults(trials, ranking.ranked, ranking.measure, model)


def _status(
    prepared: Prepared,
    data: Any,
    jobs: Sequence[Job],
    varied: Sequence[str],
    places: Collection[str],
) -> Status:
    first = jobs[0].values
    shared = (name for name in first if all(job.values.get(name) == first[name] for job in jobs))
    return Status(
        "sweep",
        data=data_name(data),
        settings=spelled_settings({name: first[name] for name in shared if name not in varied}),
        execution=" and ".join(place if place == "cluster" else place.upper() for place in places),
        on_gpu="gpu" in places,
        notes=list(prepared.notes),
        warnings=list(prepared.warnings),
    )


def shared_settings(points: Sequence[Values], fixed: Values, about_data: Values) -> Values:
    """All trials share one reading of the data, which has to suit a given net, noise or image."""
    if any("quantile" in point for point in points):
        raise SettingError("quantile says what is predicted, so all trials must share it")
    names = "topology", "input_noise", "image"
    first = {name: each[name] for each in reversed(points) for name in names if each.get(name)}
    # A bag that is trained further goes on with all its nets.
    folds = {"folds": 1} if about_data.get("start_from") is None else {}
    return {**folds, "is_swept": True} | fixed | first


def _finished_model(prepared: Prepared, outcome: Outcome) -> Model:
    net, *others = nets = outcome.nets()
    model = prepared.model(MLP(str(bag_topology(net._topology, len(nets)))) if others else net)
    prepared.finish(model, nets, outcome.history)
    return model


def _stored_trial(folder: Folder, job: Job) -> Trial:
    outcome = folder.load(job)
    return outcome.trial if outcome else Trial(job.id, job.values | job.point, PENDING)


def _leaders(folder: Folder, jobs: Sequence[Job], ranking: Ranking) -> list[Outcome]:
    by_id = {job.id: job for job in jobs}
    outcomes = [folder.load(by_id[trial.id]) for trial in ranking.ranked[: report.MOST_CURVES]]
    if None in outcomes:
        raise StorageError(f"a trial's file in {folder.path} was changed during the sweep")
    return list(filter(None, outcomes))
