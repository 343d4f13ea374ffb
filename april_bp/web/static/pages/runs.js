// The list of all runs, or a welcome where there are none.

import { post } from "../api.js";
import { button, el, fill, link, refill } from "../dom.js";
import { counted, HEADLINES, measure, moment, title, whole } from "../format.js";
import { action, empty, heading, statePill, waiting } from "../parts/states.js";
import { Table } from "../parts/table.js";
import { follow, isActive, runs } from "../store.js";
import { kindOf, unitOf } from "./progress.js";

const RESULTS = [
  ...HEADLINES,
  "test_error",
  "validation_error",
  "validation_roc_auc",
  "validation_rmse",
  "test_loss",
  "validation_loss",
  "train_loss",
  "spikes",
];
const chosen = new Set(); // for a comparison; kept while other pages are shown

export function runsPage(page, parameters, signal) {
  const search = el("input", { type: "search", placeholder: "Filter", "aria-label": "Filter" });
  const compare = button("", "Compare", () => {
    location.hash = link(
      "compare",
      [...chosen].map((name) => ["run", name]),
    );
  });
  const table = new Table(columns(update), { key: (run) => run.name, order: ["Started", -1] });
  const tally = el("p.aside");
  const list = [
    heading("Runs", search, compare, el("a.button.primary", { href: "#/train" }, "New run")),
    el(".card.flush", table.element),
    tally,
  ];

  function update() {
    refill(page, runs.size > 0, () => (runs.size ? list : welcome()));
    const wanted = search.value.trim().toLowerCase();
    const words = (run) => [run.name, run.data, kindOf(run), run.state].join(" ").toLowerCase();
    const shown = [...runs.values()].filter((run) => words(run).includes(wanted));
    table.show(shown);
    for (const name of chosen) if (!runs.has(name)) chosen.delete(name);
    compare.disabled = chosen.size < 2;
    compare.textContent = chosen.size ? `Compare ${chosen.size}` : "Compare";
    const [all, active] = [counted(runs.size, "run"), shown.filter(isActive).length];
    tally.textContent = wanted
      ? `${whole(shown.length)} of ${all} match.`
      : `${all}${active ? `, ${active} under way` : ""}. Tick two or more to compare them.`;
  }

  search.oninput = update;
  fill(page, waiting("Looking for runs…"));
  follow(update, signal);
}

function columns(onchoice) {
  const tick = ({ name, command }) => {
    const box = el("input", { type: "checkbox", "aria-label": `Compare ${name}` });
    box.checked = chosen.has(name);
    box.onchange = () => {
      if (box.checked) chosen.add(name);
      else chosen.delete(name);
      onchoice();
    };
    return command === "train" && box;
  };
  const open = ({ name }) => el("a", { href: link("run", { run: name }), title: name }, name);
  const resultName = (run) => RESULTS.find((name) => name in run.measures);
  const result = (run, name = resultName(run)) =>
    name && [
      measure(name, run.measures[name]),
      el("span.aside.optional", ` ${lower(title(name))}`),
    ];
  return [
    { label: el("span.unseen", "Compare"), cell: tick, style: ".tight", isFixed: true },
    { label: "Run", value: (run) => run.name, cell: open, isFixed: true },
    { label: "State", value: (run) => run.state, cell: (run) => statePill(run.state) },
    { label: "Task", value: kindOf, style: ".optional" },
    { label: "Data", value: (run) => run.data, style: ".optional" },
    { label: "Progress", value: (run) => run.done, cell: progress, style: ".optional" },
    { label: "Result", value: (run) => run.measures[resultName(run)], cell: result },
    {
      label: "Started",
      value: (run) => run.began,
      cell: (run) => moment(run.began),
      style: ".optional.aside",
    },
  ];
}

const lower = (text) => text.charAt(0).toLowerCase() + text.slice(1);

function progress(run) {
  const done = run.measures.trials ?? run.measures.epochs ?? Math.floor(run.done);
  if (run.state !== "running") return run.total > 0 && counted(done, unitOf(run));
  const bar = el("progress", { value: run.done, max: run.total, "aria-hidden": "true" });
  return [bar, `${whole(done)} of ${whole(run.total)}`];
}

function welcome() {
  const trouble = el(".stack");
  const demo = action(".primary", "Train on handwritten digits", trouble, async () => {
    const run = await post("start", { command: "train", arguments: { data: "digits" } });
    location.hash = link("run", { run });
  });
  const text =
    "Teach a net to read 8×8 digits in a few seconds, or bring a table, a time series, " +
    "recordings, scans or text. Runs that a terminal or Python starts in this folder appear here too.";
  const own = el("a.button", { href: "#/train" }, "Use your own data");
  return [heading("Runs"), empty("No runs here yet", text, demo, own), trouble];
}
