// Several runs on one chart, with their results and the settings in which they differ.

import { about, get, oneAtATime } from "../api.js";
import { el, fill, link, refill, select } from "../dom.js";
import { HEADLINES, measure, title } from "../format.js";
import { Chart, logarithmSwitch, swatch } from "../parts/chart.js";
import { Epochs } from "../parts/epochs.js";
import { empty, failure, heading, statePill } from "../parts/states.js";
import { Table } from "../parts/table.js";
import { follow, runs } from "../store.js";
import { axisText } from "./progress.js";

const RESULTS = [
  ...HEADLINES,
  "validation_error",
  "validation_loss",
  "test_error",
  "test_loss",
  "seconds_per_epoch",
];

export function comparePage(page, parameters, signal) {
  const names = [...new Set(parameters.getAll("run"))];
  if (!names.length) return fill(page, empty("Nothing to compare", "Tick runs in the list first."));
  const entries = names.map((name, at) => ({ name, at, epochs: new Epochs(name) }));
  const [menu, plot, trouble] = [el("label.inline"), el(""), el(".stack")];
  const [settings, results] = [el(".card.flush"), el(".card.flush")];
  let chart, shown, table;
  let isLogarithmic = false;

  function draw() {
    const measures = about.history_columns
      .slice(1)
      .filter((each) => entries.some(({ epochs }) => epochs.has(each)));
    shown ??= measures.find((each) => each === "validation_loss") ?? measures[0];
    if (!shown) return refill(plot, null, () => el("p.aside", "No epoch has ended yet."));
    refill(menu, measures, () => {
      const oninput = (event) => {
        shown = event.target.value;
        draw();
      };
      return [
        "Measure",
        select(
          measures.map((each) => [each, title(each)]),
          shown,
          { oninput },
        ),
      ];
    });
    refill(plot, shown, () => {
      const series = names.map((label) => ({ label }));
      chart = new Chart({ series, yText: axisText(shown), height: 340 }, signal);
      chart.isLogarithmic = isLogarithmic;
      return chart.element;
    });
    chart.show(
      uPlot.join(entries.map(({ epochs }) => [epochs.columns.epoch, epochs.columns[shown]])),
    );
  }

  function tabulate() {
    const rows = entries.map(({ run }) => run);
    const keys = new Set(rows.flatMap((run) => Object.keys(run.chosen)));
    const differing = [...keys].filter(
      (key) => new Set(rows.map((run) => run.chosen[key])).size > 1,
    );
    const measured = RESULTS.filter((key) => rows.some((run) => key in run.measures));
    refill(results, measured, () => {
      table = new Table(resultColumns(measured), { key: (run) => run.name });
      return [el("h2", "Results"), table.element];
    });
    table.show(rows);
    refill(
      settings,
      rows.map((run) => run.chosen),
      () => [
        el("h2", differing.length ? "Settings that differ" : "No setting differs"),
        differing.length > 0 && new Table(settingColumns(rows)).show(differing),
      ],
    );
  }

  const update = oneAtATime(async () => {
    const stale = entries.filter(({ name, summary, run }) => !run || summary !== runs.get(name));
    try {
      await Promise.all(stale.map(refresh));
      if (!stale.length) return;
      draw();
      tabulate();
    } catch (error) {
      fill(trouble, failure(error));
    }
  });

  const scale = logarithmSwitch((value) => {
    isLogarithmic = value;
    if (chart) chart.isLogarithmic = value;
  });
  fill(
    page,
    heading(`Compare ${names.length} runs`),
    trouble,
    el(".card", el(".heading", menu, scale), plot),
    settings,
    results,
  );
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

function settingColumns(rows) {
  const column = ({ name, at, chosen }) => ({
    label: [swatch(at), name],
    cell: (key) => el("span", { title: chosen[key] }, chosen[key] ?? "–"),
  });
  return [{ label: "Setting", cell: title }, ...rows.map(column)];
}

function resultColumns(measured) {
  const open = ({ name, at }) => [swatch(at), el("a", { href: link("run", { run: name }) }, name)];
  const figure = (key) => ({
    label: title(key),
    value: (run) => run.measures[key],
    cell: (run) => measure(key, run.measures[key]),
    style: ".numeric",
  });
  return [
    { label: "Run", value: (run) => run.name, cell: open, isFixed: true },
    { label: "State", value: (run) => run.state, cell: (run) => statePill(run.state) },
    ...measured.map(figure),
  ];
}
