// The form that starts a run, a sweep or a simulation, with a preview of what it would do.

import { oneAtATime, post } from "../api.js";
import { button, el, fill, link, refill } from "../dom.js";
import { counted } from "../format.js";
import { Form } from "../parts/form.js";
import { action, commandLine, facts, failure, heading, notices, waiting } from "../parts/states.js";
import { Fields } from "../start/fields.js";

const TYPING_MILLISECONDS = 350;
const COMMANDS = {
  train: { headline: "Train a model", verb: "Train", source: "data", values: {} },
  sweep: {
    headline: "Sweep over settings",
    verb: "Start the sweep",
    source: "data",
    values: { grid: ["learning-rate=0.001,0.003,0.01", "hidden=64,256"] },
  },
  simulate: {
    headline: "Simulate a spiking network",
    verb: "Simulate",
    source: "synapses",
    values: { steps: "1000" },
  },
};

/** Open a command's form with these values in it. */
export function startFrom(command, values) {
  sessionStorage[command] = JSON.stringify(values);
  location.hash = link(command);
}

export async function startPage(command, page, parameters, signal) {
  const { headline, verb, source, values } = COMMANDS[command];
  const form = new Form(JSON.parse(sessionStorage[command] ?? JSON.stringify(values)), changed);
  const fields = new Fields(command, form);
  const [state, found, line] = [el(".stack"), el(".stack"), el(".stack")];
  let timer;

  function showProblem(problem) {
    const control = form.showProblem(problem);
    fill(state, problem && (control ? pointerTo(control) : failure(problem)));
    return control;
  }

  const preview = oneAtATime(async (isStale) => {
    const hasSource = form.values[source];
    fill(state, hasSource && waiting("Reading the data…"));
    try {
      const result = hasSource ? await post("preview", { command, arguments: form.values }) : {};
      if (isStale() || signal.aborted) return;
      await fields.show(result);
      showProblem(result.problem);
      const invitation = el("p.aside", `Choose the ${source}, and this shows what was found.`);
      fill(found, hasSource ? [notices(result, form.linked), plan(result)] : invitation);
      refill(line, [result.command_line], () => hasSource && commandLine(result.command_line));
    } catch (error) {
      showProblem(error);
    }
  });

  function changed() {
    sessionStorage[command] = JSON.stringify(form.values);
    clearTimeout(timer);
    timer = setTimeout(preview, TYPING_MILLISECONDS);
  }

  async function start() {
    clearTimeout(timer);
    fill(state, waiting("Checking…"));
    try {
      const run = await post("start", { command, arguments: form.values });
      if (!signal.aborted) location.hash = link("run", { run });
    } catch (error) {
      await preview(); // which lays out the field, if the task has changed
      showProblem(error)?.focus();
    }
  }

  function reset() {
    sessionStorage.removeItem(command);
    dispatchEvent(new Event("hashchange"));
  }

  const submit = action(".primary", verb, state, start);
  const summary = el("aside.card", el("h2", "Summary"), found, line, submit, state);
  const cards = el(".stack", await fields.build());
  fill(page, heading(headline, button("", "Clear the form", reset)), el(".split", cards, summary));
  signal.addEventListener("abort", () => clearTimeout(timer));
  preview();
}

function plan({ problem, settings, trials }) {
  if (problem) return [];
  if (trials) return facts([["Sweep", counted(trials, "trial")]]);
  const nets = settings.folds > 1 ? `, the mean of ${settings.folds}` : "";
  const most = settings.patience === "none" ? "" : "at most ";
  return (
    settings.topology &&
    facts([
      ["Net", settings.topology + nets],
      ["Epochs", most + settings.epochs],
    ])
  );
}

function pointerTo(control) {
  const name = control.labels?.[0]?.textContent ?? control.ariaLabel;
  return el("p.notice.warning", `See the message at “${name}”.`);
}
