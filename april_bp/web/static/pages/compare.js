// Several runs on one chart, with their results and the settings in which they differ.

import { about, get, oneAtATime } from "../api.js";
import { el, fill, link, refill, select } from "../dom.js";
import { measure, title } from "../format.js";
import { Chart, logarithmSwitch, swatch } from "../parts/chart.js";
import { Epochs } from "../parts/epochs.js";
import { empty, failure, heading, statePill } from "../parts/states.js";
import { Table, sortable } from "../parts/table.js";
import { follow, runs } from "../store.js";
import { axisText } from "./progress.js";

const RESULTS = ["validation_error", "validation_loss", "test_error", "test_loss", "seconds_per_epoch"];

export function comparePage(page, parameters, signal) {
  const names = [...new Set(parameters.getAll("run"))];
  if (!names.length) return fill(page, empty("Nothing to compare", "Tick runs in the list first."));
  const entries = names.map((name, at) => ({ name, at, epochs: new Epochs(name) }));
  const [menu, plot, results, trouble] = [el("label.inline"), el(""), el(".card.flush"), el(".stack")];
  let chart, shown, table;
  let isLogarithmic = false;

  function draw() {
    const measures = about.history_columns.slice(1).filter((each) => entries.some(({ epochs }) => epochs.has(each)));
    shown ??= measures.find((each) => each === "validation_loss") ?? measures[0];
    if (!shown) return refill(plot, null, () => el("p.aside", "No epoch has ended yet."));
    refill(menu, measures, () => {
      const oninput = (event) => draw((shown = event.target.value));
      return ["Measure", select(measures.map((each) => [each, title(each)]), shown, { oninput })];
    });
    refill(plot, shown, () => {
      const series = names.map((label) => ({ label }));
      chart = new Chart({ series, yText: axisText(shown), height: 340 }, signal);
      chart.isLogarithmic = isLogarithmic;
      return chart.element;
    });
    chart.show(uPlot.join(entries.map(({ epochs }) => [epochs.columns.epoch, epochs.columns[shown]])));
  }

  function tabulate() {
    const rows = entries.map(({ run }) => run);
    const keys = new Set(rows.flatMap((run) => Object.keys(run.chosen)));
    const differing = [...keys].filter((key) => new Set(rows.map((run) => run.chosen[key])).size > 1);
    const measured = RESULTS.filter((key) => rows.some((run) => key in run.measures));
    refill(results, [differing, measured], () => {
      table = new Table(columns(differing, measured), { key: (run) => run.name });
      const headline = differing.length ? "The settings that differ, and the results" : "The results; all settings are the same";
      return [el("h2", headline), table.element];
    });
    table.show(rows);
  }

  const update = oneAtATime(async () => {
    const stale = entries.filter(({ name, summary, run }) => !run || summary !== runs.get(name));
    try {
      await Promise.all(stale.map(refresh));
      if (stale.length) tabulate(draw());
    } catch (error) {
      fill(trouble, failure(error));
    }
  });

  const scale = logarithmSwitch((value) => chart && (chart.isLogarithmic = isLogarithmic = value));
  fill(page, heading(`Compare ${names.length} runs`), trouble, el(".card", el(".heading", menu, scale), plot), results);
  follow(update, signal);
}

async function refresh(entry) {
  const { name, at } = entry;
  entry.summary = runs.get(name);
  const run = await get("run", { run: name });
  await entry.epochs.update(run);
  const { out, hidden, activation, ...given } = run.arguments; // the topology holds the last two
  const pairs = Object.entries({ data: run.data, ...given, ...run.settings });
  const chosen = Object.fromEntries(pairs.map(([key, value]) => [key, [value].flat().join(", ")]));
  entry.run = { ...run, name, at, chosen };
}

function columns(differing, measured) {
  const open = ({ name, at }) => [swatch(at), el("a", { href: link("run", { run: name }) }, name)];
  return [
    { label: "Run", value: (run) => run.name, cell: open, isFixed: true },
    ...differing.map((key) => ({
      label: title(key),
      value: (run) => sortable(run.chosen[key]),
      cell: (run) => el("span", { title: run.chosen[key] }, run.chosen[key] ?? "–"),
    })),
    { label: "State", value: (run) => run.state, cell: (run) => statePill(run.state) },
    ...measured.map((key) => ({
      label: title(key),
      value: (run) => run.measures[key],
      cell: (run) => measure(key, run.measures[key]),
      style: ".numeric",
    })),
  ];
}
