"""Copies the stored results into the manual.

    python -m experiments.publish

A page asks for a table with `<!-- NAME -->` and `<!-- end -->` around it, and for a plot by showing
`plots/NAME.png`. A benchmark's NAME is MACHINE-SUITE, and a study's is its own, with -FIGURE added
for a plot.
"""

import re
import sys
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1]))  # so that it also runs without `-m`

from experiments import study_parallelism, study_parameters, study_topologies
from experiments.harness import report, results, studies

DOCS = Path(__file__).parents[1] / "docs"
PAGES = (DOCS / "performance.md", DOCS / "studies.md")


def tables_and_plots() -> tuple[dict[str, str], dict[str, Any]]:
    tables, plots = {}, {}
    for path in results.DEFAULT_FOLDER.glob("benchmark-*.json"):
        stored = results.read(path)
        machine = stored["machine"]["name"]
        for suite_name, suite in stored["suites"].items():
            name = f"{results.slug(machine)}-{suite_name}"
            tables[name] = report.suite_table(suite, report.tabulated_cases(suite_name, suite))
            plots[name] = report.plot(suite, machine)
    for study in (study_parameters, study_topologies, study_parallelism):
        text, figures = study.report(studies.stored_runs(results.DEFAULT_FOLDER, study.STUDY))
        # The page has the study's title, and its sections go one level down.
        tables[study.STUDY] = re.sub(r"(?m)^#", "##", text.split("\n\n", 1)[1])
        plots |= {f"{study.STUDY}-{name}": figure for name, figure in figures.items()}
    return tables, plots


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
            plots[name].savefig(DOCS / "plots" / f"{name}.png", dpi=110)


if __name__ == "__main__":
    main()
