// A sweep's trials, from its results.csv, which grows as they end.

import { get } from "../api.js";
import { el, refill } from "../dom.js";
import { measure, title } from "../format.js";
import { empty, statePill } from "../parts/states.js";
import { Table, sortable } from "../parts/table.js";
import { isActive } from "../store.js";

const FIGURES = /^(rank|(validation|test|train)_.*|best_epoch|seconds_per_epoch)$/;

export function trialsTab(body, name) {
  let table, shownFor;
  return async (run) => {
    const phase = `${run.state} ${run.measures.trials}`;
    if (phase === shownFor) return;
    shownFor = phase;
    const { header, rows } = await get("trials", { run: name });
    const isFilled = (at) => rows.some((row) => row[at]);
    const names = header.filter((each, at) => isFilled(at) || each === "rank");
    refill(body, [names, isActive(run) && !rows.length], () => {
      const id = header.indexOf("id");
      table = new Table(columns(header, names), { key: (row) => row[id], order: ["Rank", 1] });
      const why = isActive(run) ? "They appear when the sweep starts." : "None was started.";
      return rows.length ? el(".card.flush", table.element) : empty("No trials", why);
    });
    table.show(rows);
  };
}

/** The file has the varied settings before the rank, and the findings after it. */
function columns(header, names) {
  const varied = header.slice(0, header.indexOf("rank"));
  const findings = names.filter((each) => FIGURES.test(each) && each !== "rank");
  const means = varied.includes("seed") ? ["mean_over_seeds"] : [];
  const wanted = ["rank", ...varied, "status", ...means, ...findings, "reason", "warning"];
  return wanted
    .filter((each) => names.includes(each))
    .map((each) => {
      const at = header.indexOf(each);
      const column = { label: title(each), value: (row) => sortable(row[at]) };
      if (each === "status") return { ...column, cell: (row) => statePill(row[at]) };
      if (FIGURES.test(each) || means.includes(each)) {
        const style = each === "rank" ? ".tight" : ".numeric";
        return { ...column, cell: (row) => measure(each, sortable(row[at])), style };
      }
      return { ...column, cell: (row) => el("span", { title: row[at] }, row[at]) };
    });
}
