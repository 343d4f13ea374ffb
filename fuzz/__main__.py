"""python -m fuzz [--seconds N] [TARGET ...]

Runs each target in a process of its own. The corpus and the inputs that failed stay in build/fuzz.
`--replay FILE TARGET` runs one of those again.
"""

import argparse
import subprocess
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["april_bp"]):
    import april_bp as ab
    import april_bp.tasks.forecast.preparing
    import april_bp.tasks.table.fitting
    from fuzz.targets import TARGETS

FOLDER = Path("build", "fuzz")
SECONDS_PER_INPUT = 10


def run(name: str, content: bytes) -> None:
    with tempfile.TemporaryDirectory() as folder, suppress(ab.AprilError):
        TARGETS[name].parse(content, Path(folder))


def fuzz(name: str, seconds: int) -> None:
    """Does not return: libFuzzer ends the process, with a status other than 0 on a find."""
    (corpus := FOLDER / name).mkdir(parents=True, exist_ok=True)
    for number, sample in enumerate(TARGETS[name].samples):
        (corpus / f"sample-{number}").write_bytes(sample)
        run(name, sample)  # imports take longer than an input may
    limits = [f"-max_total_time={seconds}", f"-timeout={SECONDS_PER_INPUT}", "-max_len=4096"]
    output = [f"-artifact_prefix={corpus}-", "-verbosity=0", "-print_final_stats=1"]
    atheris.Setup(["fuzz", *limits, *output, str(corpus)], lambda content: run(name, content))
    atheris.Fuzz()


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("targets", nargs="*", help=f"by default all: {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--replay", type=Path)
    arguments = parser.parse_args()
    names = arguments.targets or list(TARGETS)
    if unknown := set(names) - set(TARGETS):
        parser.error(f"no such target: {', '.join(unknown)}")
    warnings.simplefilter("ignore", ab.DataWarning)
    if arguments.replay:
        run(names[0], arguments.replay.read_bytes())
    elif len(names) == 1:
        print(f"Fuzzing {names[0]}", flush=True)
        fuzz(names[0], arguments.seconds)
    else:
        command = [sys.executable, "-m", "fuzz", f"--seconds={arguments.seconds}"]
        if failed := [name for name in names if subprocess.call([*command, name])]:
            sys.exit(f"Finds in {', '.join(failed)}: their inputs are in {FOLDER}")


if __name__ == "__main__":
    main()
