// How far a run is: its figures, and its curves.

import { el, refill } from "../dom.js";
import { duration, HEADLINES, measure, number, short, title, whole } from "../format.js";
import { Chart, logarithmSwitch } from "../parts/chart.js";
import { Epochs } from "../parts/epochs.js";
import { empty, figures } from "../parts/states.js";
import { isActive } from "../store.js";

const TASKS = { table: "Table", sequence: "Recordings", clean: "Pages" };
const CHECKED = ["validation_error", "validation_roc_auc", "validation_rmse", "validation_loss"];
const REASONS = { patience: "it stopped improving", time_budget: "the time ran out" };

export const unitOf = (run) => ({ sweep: "trial", simulate: "step" })[run.command] ?? "epoch";

export function kindOf({ command, task }) {
  if (command === "simulate") return "Simulation";
  const name = TASKS[task] ?? title(task);
  return command === "sweep" ? `${name} sweep`.replace(/^ s/, "S") : name;
}

export function progressFigures(run) {
  const { measures, rate, state } = run;
  const [unit, isRunning] = [unitOf(run), state === "running"];
  const done = measures.trials ?? measures.epochs ?? Math.floor(run.done);
  const kept = measures.best_epoch && `kept epoch ${whole(measures.best_epoch)}`;
  const ending = [kept, REASONS[measures.stop_reason]].filter(Boolean).join("; ");
  const first = (names, prefix = "") => {
    const name = names.find((each) => each in measures);
    return (
      name && [
        prefix ? prefix + title(name).replace("V", "v") : title(name),
        measure(name, measures[name]),
      ]
    );
  };
  const pace = rate >= 1 ? `${short(rate)} ${unit}s/s` : `${duration(1 / rate)}/${unit}`;
  const [, backend, how] = run.execution.match(/([^(]*)\(?([^)]*)/);
  const rows = [
    [`${title(unit)}s`, `${whole(done)} of ${whole(run.total)}`, ending],
    first([...CHECKED, "train_loss"], run.command === "sweep" ? "Best " : ""),
    first([...HEADLINES, "test_error", "test_loss"]),
    first(["neurons"]),
    first(["spikes"]),
    isRunning ? ["Time left", timeLeft(run)] : ["Took", duration(run.updated - run.began)],
    rate > 0 && ["Speed", pace, run.rows && `${short(rate * run.rows)} rows/s`],
    ["Backend", backend.trim(), how],
  ];
  const bar = el("progress", { value: run.done, max: run.total, "aria-label": "Progress" });
  return [figures(rows), isRunning && bar];
}

function timeLeft({ rate, done, total, settings, began, updated, command }) {
  if (!(rate > 0)) return "…";
  const budget = (command === "train" && Number(settings.time_budget)) || Infinity;
  const seconds = Math.min((total - done) / rate, budget - (updated - began));
  const mayEndEarly = Number(settings.patience) > 0;
  return (mayEndEarly ? "up to " : "") + duration(Math.max(1, Math.round(seconds)));
}

export const axisText = (name) =>
  name.endsWith("_error") ? (share) => `${number(100 * share)}%` : (value) => measure(name, value);

export function curvesTab(body, name, signal) {
  const epochs = new Epochs(name);
  let charts = [];

  function card(headline, names) {
    const label = (each) => (names.length > 1 ? title(each).replace(" loss", "") : title(each));
    const series = names.map((each) => ({ label: label(each), colour: +each.startsWith("valid") }));
    const chart = new Chart({ series, yText: axisText(names[0]) }, signal);
    charts.push(() => chart.show(["epoch", ...names].map((each) => epochs.columns[each])));
    const scale = logarithmSwitch((value) => (chart.isLogarithmic = value));
    return el(".card", el(".heading", el("h2", headline), scale), chart.element);
  }

  return async (run) => {
    await epochs.update(run);
    const losses = ["train_loss", "validation_loss"].filter((each) => epochs.has(each));
    const others = ["validation_error", "validation_roc_auc"].filter((each) => epochs.has(each));
    refill(body, [losses, others, losses.length || isActive(run)], () => {
      charts = [];
      if (losses.length)
        return el(
          ".halves",
          card("Loss", losses),
          others.map((each) => card(title(each), [each])),
        );
      return empty(
        "No curves",
        isActive(run) ? "They begin with the end of the first epoch." : "No epoch was completed.",
      );
    });
    charts.forEach((show) => show());
  };
}
