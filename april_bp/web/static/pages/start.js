// The form that starts a run, a sweep or a simulation, with a preview of what it would do.

import { about, get, oneAtATime, post } from "../api.js";
import { button, el, fill, link, refill, select } from "../dom.js";
import { counted, title } from "../format.js";
import { Form, grouped } from "../parts/form.js";
import { commandLine, facts, failure, heading, notices, waiting } from "../parts/states.js";
import { Columns } from "./columns.js";
import { gridField } from "./grid.js";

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
const TASKS = {
  classification: "Classify the rows of a table",
  regression: "Predict a quantity from a table",
  forecast: "Forecast a time series",
  sequence: "Classify recordings",
  clean: "Clean scanned pages",
  language: "Model the language of a text",
};
// These stand in the open. All others are behind "Settings".
const FIRST = ["target", "horizon", "neurons", "steps"];

/** Open a command's form with these values in it. */
export function startFrom(command, values) {
  sessionStorage[command] = JSON.stringify(values);
  location.hash = link(command);
}

export async function startPage(command, page, parameters, signal) {
  const { headline, verb, source, values } = COMMANDS[command];
  const form = new Form(JSON.parse(sessionStorage[command] ?? JSON.stringify(values)), changed);
  const columns = new Columns(form);
  const [first, others, grid] = [el(".fields.roomy"), el(".stack"), el(".stack")];
  const [state, found, line] = [el(".stack"), el(".stack"), el(".stack")];
  const submit = el("button.primary", verb);
  const taskField = source === "data" && taskChoice(form);
  let task, timer;

  async function showFields(newTask) {
    if (newTask === task) return;
    const fields = await get("form", { command, task: newTask });
    const hasColumns = columns.offer(fields, (task = newTask));
    const isFirst = ({ name }) => FIRST.includes(name) && !(task === "sequence" && name === "target");
    const element = (field) =>
      field.name === "target" && hasColumns
        ? columns.targetField(field)
        : form.field({ ...field, takesFolders: task === "clean" });
    if (!first.contains(taskField || null)) fill(first, taskField);
    while (first.lastChild && first.lastChild !== taskField) first.lastChild.remove();
    first.append(...fields.filter(isFirst).map(element));
    const isApart = ({ name }) => [source, "task", "grid"].includes(name);
    fill(others, grouped(form, fields.filter((field) => !isFirst(field) && !isApart(field))));
    if (command === "sweep" && !grid.firstChild) fill(grid, gridField(form, fields));
    return fields;
  }

  function showProblem(problem) {
    const control = form.showProblem(problem);
    fill(state, problem && (control ? pointerTo(control) : failure(problem)));
    return control;
  }

  const preview = oneAtATime(async (isStale) => {
    if (!form.values[source]) {
      columns.show({ columns: [] });
      showProblem(null);
      refill(line, null, () => []);
      return fill(found, el("p.aside", `Choose the ${source}, and this shows what was found.`));
    }
    fill(state, waiting("Reading the data…"));
    try {
      const result = await post("preview", { command, arguments: form.values });
      if (isStale() || signal.aborted) return;
      await showFields(result.task);
      columns.show(result);
      form.showDefaults({ ...result.settings, out: result.out });
      showProblem(result.problem);
      fill(found, notices(result, form.linked), plan(result));
      refill(line, result.command_line, () => commandLine(result.command_line));
    } catch (error) {
      showProblem(error);
    }
  });

  function changed(name) {
    if (name === source) columns.forget();
    sessionStorage[command] = JSON.stringify(form.values);
    clearTimeout(timer);
    timer = setTimeout(preview, TYPING_MILLISECONDS);
  }

  async function start(event) {
    event.preventDefault();
    if (submit.ariaBusy) return;
    submit.ariaBusy = "true";
    try {
      location.hash = link("run", { run: await post("start", { command, arguments: form.values }) });
    } catch (error) {
      await preview();
      showProblem(error)?.focus();
    }
    submit.ariaBusy = null;
  }

  function reset() {
    sessionStorage.removeItem(command);
    dispatchEvent(new Event("hashchange"));
  }

  const fields = await showFields("table");
  const hint = el("span.aside", "The defaults suit the data");
  const steps = [
    el(".card", sourceField(form, fields[0]), first),
    command === "sweep" && el(".card", grid),
    columns.element,
    el("details.card", el("summary", "Settings", source === "data" && hint), others),
  ];
  const summary = el("aside.card", el("h2", "Summary"), found, line, state, submit);
  fill(
    page,
    heading(headline, button("", "Clear the form", reset)),
    el("form.split", { onsubmit: start, novalidate: true }, el(".stack", steps), summary),
  );
  signal.addEventListener("abort", () => clearTimeout(timer));
  preview();
}

function sourceField(form, field) {
  const limit = `Uploads may have ${about.upload_limit.text} a file.`;
  if (field.name !== "data") return form.field({ ...field, help: `${field.help} ${limit}` });
  const help = `A table, a time series, recordings, a folder of scans or a text. ${limit}`;
  const choose = (name) => button(".small", name, () => {
    form.set("task", "");
    form.set("data", name);
  });
  const builtin = el(".row", el("span.aside", "Or a built-in set:"), about.builtin.map(choose));
  return [form.field({ ...field, help, takesFolders: true }), builtin];
}

function taskChoice(form) {
  const options = Object.values(about.tasks).flat().map((name) => [name, TASKS[name] ?? title(name)]);
  const control = select([["", "Find it from the data"], ...options], form.values.task ?? "");
  control.oninput = () => form.set("task", control.value);
  return form.field({ name: "task", help: "What the model is to do." }, control);
}

function plan({ problem, settings, trials }) {
  if (problem) return [];
  if (trials) return facts([["Sweep", counted(trials, "trial")]]);
  const nets = settings.folds > 1 ? `, the mean of ${settings.folds}` : "";
  const most = settings.patience === "none" ? "" : "at most ";
  return settings.topology && facts([["Net", settings.topology + nets], ["Epochs", most + settings.epochs]]);
}

function pointerTo(control) {
  const name = control.labels?.[0]?.textContent ?? control.ariaLabel;
  return el("p.notice.warning", `See the message at “${name}”.`);
}
