// One run: its state and actions, above a tab for its progress, report, model and settings.

import { address, get, oneAtATime, post } from "../api.js";
import { button, el, fill, link, refill } from "../dom.js";
import { moment, title } from "../format.js";
import {
  action,
  commandLine,
  facts,
  failure,
  notices,
  statePill,
  waiting,
} from "../parts/states.js";
import { follow, isActive, runs } from "../store.js";
import { rasterTab } from "../views/raster.js";
import { curvesTab, kindOf, progressFigures } from "./progress.js";
import { reportTab } from "./report.js";
import { startFrom } from "./start.js";
import { trialsTab } from "./trials.js";
import { useTab } from "./use.js";

// A tab is given its element, and returns what shows a new state of the run in it.
const LATER_TABS = { Report: reportTab, Use: useTab, Details: detailsTab };
const TABS = {
  train: { Curves: curvesTab, ...LATER_TABS },
  sweep: { Trials: trialsTab, ...LATER_TABS },
  simulate: { Spikes: rasterTab, Details: detailsTab },
};

export async function runPage(page, parameters, signal) {
  const name = parameters.get("run") ?? "";
  const [pill, actions, about] = [el("span", { role: "status" }), el(".row"), el("p.aside")];
  const [trouble, remarks, numbers, body] = [el(".stack"), el(".stack"), el(".card"), el(".stack")];
  document.title = `${name} · april_bp`;
  fill(page, waiting("Opening the run…"));

  let run = { ...(await get("run", { run: name })), name };
  const tabs = TABS[run.command] ?? { Details: detailsTab };
  const tab =
    Object.keys(tabs).find((each) => each === parameters.get("tab")) ?? Object.keys(tabs)[0];
  const item = (each) =>
    el(
      "a",
      { href: link("run", { run: name, tab: each }), "aria-current": each === tab && "page" },
      each,
    );
  fill(
    page,
    el(".heading", el("", el(".row", el("h1", name), pill), about), actions),
    trouble,
    remarks,
    numbers,
    el("nav.tabs", { "aria-label": "Run" }, Object.keys(tabs).map(item)),
    body,
  );
  const showInTab = tabs[tab](body, name, signal);

  async function show() {
    refill(pill, run.state, () => statePill(run.state));
    about.textContent = [kindOf(run), run.data, moment(run.began)].filter(Boolean).join(" · ");
    refill(actions, run.state, () => actionsFor(run, tab, trouble));
    refill(remarks, [run.state, run.cause, run.warnings], () => [
      remarksOn(run),
      tab === Object.keys(tabs)[0] && notices({ warnings: run.warnings }),
    ]);
    numbers.hidden = !run.total || ["queued", "starting"].includes(run.state);
    fill(numbers, progressFigures(run));
    await showInTab(run);
  }

  let summary;
  const update = oneAtATime(async () => {
    if (summary === runs.get(name)) return;
    summary = runs.get(name);
    try {
      const isSamePhase = summary?.state === run.state && summary.began === run.began;
      run = { ...run, ...(isSamePhase ? summary : await get("run", { run: name })) };
      await show();
    } catch (error) {
      fill(trouble, failure(error));
    }
  });
  await show();
  follow(update, signal);
}

function actionsFor(run, tab, trouble) {
  const stop = action("", run.state === "queued" ? "Cancel" : "Stop", trouble, async () => {
    await post("stop", { run: run.name });
    stop.textContent = "Stopping…";
  });
  const resume = action(".primary", "Resume", trouble, () => post("resume", { run: run.name }));
  if (isActive(run)) return stop;
  if (!run.command_line) return [];
  const { out, ...values } = run.arguments;
  const again = button("", "Change and run again", () => startFrom(run.command, values));
  if (run.command === "simulate") {
    const further = { synapses: `${out}/network.safetensors`, steps: values.steps };
    const isSaved = run.files.includes("network.safetensors");
    return [
      again,
      isSaved && button(".primary", "Simulate further", () => startFrom("simulate", further)),
    ];
  }
  if (run.state !== "finished") return [again, resume];
  return [
    again,
    tab !== "Use" &&
      el("a.button.primary", { href: link("run", { run: run.name, tab: "Use" }) }, "Use the model"),
  ];
}

function remarksOn(run) {
  const room = run.on_gpu
    ? "a free GPU"
    : run.cores > 1
      ? `${run.cores} free cores`
      : "a free core";
  const isHalted = ["stopped", "failed"].includes(run.state);
  return [
    run.state === "queued" && waiting(`Waiting for ${room}. It starts by itself.`),
    run.state === "starting" && waiting("Reading the data…"),
    run.state === "failed" && failure({ message: run.cause }),
    isHalted && !run.command_line && el("p.notice", "To go on, resume it where it was started."),
  ];
}

function detailsTab(body, name) {
  const file = (each) =>
    el(
      "a.button.small",
      { href: address("download", { path: `${name}/${each}` }), download: true },
      each,
    );
  const card = (headline, ...content) => el(".card", el("h2", headline), content);
  return (run) =>
    refill(body, [run.state, run.files], () => {
      const settings = Object.entries(run.settings).map(([key, value]) => [title(key), value]);
      const others = [
        run.command_line && el(".card", commandLine(run.command_line)),
        run.notes.length > 0 && card("The data", el("pre", run.notes.join("\n"))),
        card(
          "Files",
          run.files.length ? el(".row", run.files.map(file)) : el("p.aside", "None yet."),
        ),
      ];
      return el(
        ".halves",
        el(".stack", others),
        settings.length > 0 && card("Settings", facts(settings)),
      );
    });
}
