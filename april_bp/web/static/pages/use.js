// Using a run's model: its task's own form, answers for a file, and downloads.

import { address, ask, get, post } from "../api.js";
import { el, fill, refill } from "../dom.js";
import { measure, plainCell } from "../format.js";
import { Form, grouped } from "../parts/form.js";
import { action, commandLine, empty, failure, notices, waiting } from "../parts/states.js";
import { Table, sortable } from "../parts/table.js";
import { isActive } from "../store.js";
import { forecastView } from "../views/forecast.js";
import { recordCard } from "../views/record.js";
import { recordingsView } from "../views/recordings.js";
import { scansView } from "../views/scans.js";
import { sentenceCard } from "../views/sentence.js";

const MODEL = "model.safetensors";
// `card` answers for what is typed, and `view` draws the answers for a file.
const TASKS = {
  table: { card: recordCard, verb: "Predict", help: "A table with the columns that training had." },
  language: { card: sentenceCard, verb: "Score", help: "A sentence to a line, or an n-best list." },
  forecast: {
    view: forecastView,
    verb: "Forecast",
    help: "The forecast goes on from its last rows.",
  },
  sequence: { view: recordingsView, verb: "Classify", help: "Recordings, in a file or a folder." },
  clean: { view: scansView, verb: "Clean", help: "A scan, or a folder of them." },
};

export function useTab(body, name, signal) {
  return (run) => {
    const isThere = !isActive(run) && run.files.includes(MODEL);
    const why = isActive(run) ? "It is saved when the run ends." : "The run did not get that far.";
    refill(body, [isThere, why], () => {
      if (!isThere) return empty("No model", why);
      cards(run, signal)
        .catch(failure)
        .then((elements) => fill(body, elements));
      return waiting("Loading the model…");
    });
  };
}

async function cards(run, signal) {
  const asked = [get("model", { run: run.name }), get("form", { command: "predict" })];
  const [model, fields] = await Promise.all(asked);
  const task = TASKS[model.task] ?? { verb: "Predict" };
  return [task.card?.(run, model), fileCard(run, model, task, fields, signal), downloadCard(run)];
}

function fileCard(run, model, task, fields, signal) {
  // Where nothing can be typed in, the training data gives a first look.
  const data = [run.arguments.data ?? ""].flat()[0];
  const form = new Form({ file: task.view ? data : "" });
  const reading = Object.entries(run.arguments).filter(([name]) => model.reading.includes(name));
  const [state, results] = [el(".stack"), el(".stack")];
  const submit = el("button.primary", task.verb);

  async function answer(event) {
    event.preventDefault();
    if (submit.ariaBusy) return;
    submit.ariaBusy = "true";
    fill(state, waiting("Working…"));
    try {
      // The training data is read as it was then, such as from the same sheet.
      const typed = Object.entries(form.values).filter(([, value]) => value?.length);
      const values = Object.fromEntries([...(form.values.file === data ? reading : []), ...typed]);
      const answers = await post("answers", { run: run.name, arguments: values });
      form.showProblem(null);
      fill(state);
      if (answers.table) answers.table.rows = answers.table.rows.map((row) => row.map(plainCell));
      fill(results, task.view?.(answers, signal), answersCard(answers));
    } catch (error) {
      fill(results);
      fill(state, !form.showProblem(error) && failure(error));
    }
    submit.ariaBusy = null;
  }

  const file = {
    name: "file",
    kind: "file",
    help: task.help,
    takesFolders: ["clean", "sequence"].includes(model.task),
  };
  const options = fields.filter(({ name }) => model.options.includes(name));
  const card = el(
    "form.card",
    { onsubmit: answer },
    el("h2", "Answer for a file"),
    form.field(file),
    el("details", el("summary", "Options"), el(".stack", grouped(form, options))),
    el(".row", submit, state),
  );
  return [card, results];
}

function answersCard(answers) {
  const { table, output } = answers;
  const save = el(
    "a.button.primary",
    { href: address("download", { path: output }), download: true },
    "Download the answers",
  );
  const where = `${answers.has_more ? `These are the first ${table.rows.length}. All are s` : "S"}aved as ${output}.`;
  const isFigure = (name) => /^(probability|prediction|lower|upper|log10)/.test(name);
  const column = (label, at) => {
    const isReal =
      isFigure(label) && table.rows.every((row) => /^-?\d+(\.\d+|[.\d]*e[-+]\d+)$/.test(row[at]));
    const cell = (row) => (isReal ? measure("", Number(row[at])) : row[at]);
    return { label, value: (row) => sortable(row[at]), cell };
  };
  return el(
    ".card.flush",
    el(".heading", el("", el("h2", "Answers"), el("p.aside", where)), save),
    table && new Table(table.header.map(column), { style: ".bounded" }).show(table.rows),
    el(".stack", notices(answers), commandLine(answers.command_line)),
  );
}

function downloadCard(run) {
  const trouble = el(".stack");
  const onnx = action("", "Download as ONNX", trouble, async () => {
    const href = URL.createObjectURL(await (await ask(address("onnx", { run: run.name }))).blob());
    el("a", { href, download: "model.onnx" }).click();
    setTimeout(URL.revokeObjectURL, 60_000, href);
  });
  const own = el(
    "a.button",
    { href: address("download", { path: `${run.name}/${MODEL}` }), download: true },
    "Download the model",
  );
  const text = el("p.aside", "For april-bp predict and Python, or as ONNX for other programs.");
  return el(
    ".card",
    el(".heading", el("", el("h2", "Take the model with you"), text), el(".row", own, onnx)),
    trouble,
  );
}
