"""`train`: the whole job of `april-bp train`, as one function."""

from typing import Any

from april_bp import checks
from april_bp.datasets.files import PathLike, as_path
from april_bp.model import Model
from april_bp.progress import is_terminal, tell


def train(
    data: Any,
    target: Any = None,
    *,
    out: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    checkpoint_interval: float | None = None,
    data_dir: PathLike | None = None,
    quiet: bool = False,
    **options: Any,
) -> Model:
    """Train on a file, a frame, a pair (x, y) of arrays or a built-in set, and return the model.

    `options` are the flags of `april-bp train`, with underscores: `hidden`, `epochs`, `group`, ...
    Unless `quiet`, standard error gets what each column was taken for, and the held-out results.
    """
    from april_bp import runs, settings  # on first use, to keep `import april_bp` light

    quiet = checks.flag("quiet", quiet)
    given, table = runs.split_options(options | {"target": target})
    runs.check_folder(None if out is None else as_path(out), resume=resume, overwrite=overwrite)
    prepared = runs.load_data(data, table, given, data_dir, shows_notes=not quiet)
    run = runs.run(
        prepared.splits,
        settings.complete(given, prepared.splits, prepared.defaults),
        prepared.preprocessing,
        out=out,
        resume=resume,
        overwrite=overwrite,
        checkpoint_interval=checkpoint_interval,
        progress=not quiet and is_terminal(),
    )
    if prepared.splits.test is not None and not quiet:
        tell(f"On the test part:\n{run.model.evaluate(prepared.splits.test)}")
    return run.model
