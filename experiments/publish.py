"""Copies the stored results into the manual.

    python -m experiments.publish

A page asks for a table with `<!-- NAME -->` and `<!-- end -->` around it, and for a plot by showing
`plots/NAME.png`. A benchmark's tables are MACHINE-leads and MACHINE-all, and its plots are
MACHINE-SUITE. A study's NAME is its own, with -FIGURE added for a plot.
"""

import re
import sys
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1]))  # so that it also runs without `-m`

from experiments import (
    distorted,
    forecasts,
    intervals,
    language,
    pages,
    recordings,
    sparse,
    study_parallelism,
    study_parameters,
    study_topologies,
    table_peers,
)
from experiments.harness import report, results, studies

HERE = Path(__file__).parent
MARKDOWN = sorted([*HERE.parent.glob("docs/*.md"), *HERE.glob("*.md")])
PAGES = [path for path in MARKDOWN if b"<!-- end -->" in path.read_bytes()]


def tables_and_plots() -> tuple[dict[str, str], dict[str, Any]]:
    tables, plots = {}, {}
    for path in results.DEFAULT_FOLDER.glob("benchmark-*.json"):
        stored = results.read(path)
        machine = stored["machine"]["name"]
        name = results.slug(machine)
        tables[f"{name}-leads"] = report.lead_table(stored)
        tables[f"{name}-all"] = "\n\n".join(report.suite_sections(stored, "###"))
        plots |= {
            f"{name}-{key}": report.plot(suite, machine) for key, suite in stored["suites"].items()
        }
    for study in (study_parameters, study_topologies, study_parallelism):
        text, figures = study.report(studies.stored_runs(results.DEFAULT_FOLDER, study.STUDY))
        # The page has the study's title, and its sections go one level down.
        tables[study.STUDY] = re.sub(r"(?m)^#", "##", text.split("\n\n", 1)[1])
        plots |= {f"{study.STUDY}-{name}": figure for name, figure in figures.items()}
    runs = results.read(results.DEFAULT_FOLDER / "table-peers.json")["runs"]
    tables["table-peers-ratios"] = table_peers.ratio_table(runs)
    tables["table-peers-scores"] = table_peers.score_table(runs)
    plots["table-peers"] = table_peers.plot(runs)
    tables["forecasts"] = forecasts.report(results.read(forecasts.PATH))
    tables["intervals"] = intervals.table(results.read(results.DEFAULT_FOLDER / intervals.FILE))
    for path in results.DEFAULT_FOLDER.glob("pages-*.json"):
        tables[path.stem] = pages.tables(results.read(path))
    tables["recordings"] = recordings.report(results.read(recordings.PATH))
    for script in (distorted, sparse):
        stored = results.read(results.DEFAULT_FOLDER / f"{script.NAME}.json")
        tables[script.NAME] = script.table(stored)
    return tables | language.tables(results.DEFAULT_FOLDER), plots


def filled(page: str, tables: dict[str, str]) -> str:
    return re.sub(
        r"(?s)<!-- (\S+) -->\n.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n{tables[found[1]]}\n<!-- end -->",
        page,
    )


def main() -> None:
    tables, plots = tables_and_plots()
    for path in PAGES:
        page = filled(path.read_text(encoding="utf-8"), tables)
        path.write_text(page, encoding="utf-8")
        for name in re.findall(r"\(plots/(\S+)\.png\)", page):
            plots[name].savefig(path.parent / "plots" / f"{name}.png", dpi=110)


if __name__ == "__main__":
    main()
