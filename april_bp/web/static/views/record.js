// A table's model: one record is typed in, and answered.

import { about, get, post } from "../api.js";
import { el, fill } from "../dom.js";
import { measure, percent, plainCell } from "../format.js";
import { Form } from "../parts/form.js";
import { action, bars, facts, failure, notices } from "../parts/states.js";

const MOST_BARS = 10;

export function recordCard(run, model) {
  const form = new Form(Object.create(null));
  const result = el(
    "aside.card",
    { "aria-live": "polite" },
    el("h2", "Answer"),
    el("p.aside", "It appears here."),
  );
  const inputs = model.columns ? columnFields(form, model) : inputsField(form, run, model, answer);

  async function answer(event) {
    event?.preventDefault();
    const record = model.columns
      ? { arguments: form.values }
      : { inputs: form.values.inputs ?? "" };
    try {
      const found = await post("record", { run: run.name, ...record });
      form.showProblem(null);
      fill(
        result,
        el("h2", "Answer"),
        verdict(found, model),
        notices({ warnings: [found.notes.join("\n")] }),
      );
    } catch (error) {
      const named = model.columns?.find(({ name }) => error.message.includes(`'${name}'`));
      const control = form.showProblem({ message: error.message, field: named?.name ?? "inputs" });
      fill(
        result,
        el("h2", "Answer"),
        control ? el("p.aside", "There is none for this record.") : failure(error),
      );
      control?.focus();
    }
  }

  const buttons = el(".row", el("button.primary", "Answer"), inputs.button);
  return el(
    ".split",
    el(
      "form.card",
      { onsubmit: answer },
      el("h2", "Answer for one record"),
      inputs.element,
      buttons,
    ),
    result,
  );
}

function columnFields(form, model) {
  const field = ({ name, levels = [], hint }, at) => {
    const element = form.field({ name, label: name, kind: "text" });
    const input = element.querySelector("input");
    input.placeholder = hint ?? levels.slice(0, 3).join(", ") + (levels.length > 3 ? ", …" : "");
    if (levels.length) {
      input.setAttribute("list", `levels-${at}`);
      element.append(
        el(
          "datalist",
          { id: `levels-${at}` },
          levels.map((level) => new Option(level)),
        ),
      );
    }
    return element;
  };
  const remark = el("p.aside", "A field that is left empty counts as missing.");
  return { element: [el(".fields.record", model.columns.map(field)), remark] };
}

/** A net without columns takes its inputs as they are. Those of a built-in set are pixels. */
function inputsField(form, run, model, answer) {
  const control = el("textarea", { rows: 3, oninput: () => (form.values.inputs = control.value) });
  const help = `${model.inputs} numbers, parted by spaces or commas.`;
  const picture = el(".row");
  const take = action("", "Take an example", picture, async () => {
    const number = String(Math.floor(1e9 * Math.random()));
    const { inputs, label } = await get("example", { data: run.data, number });
    form.set("inputs", inputs.join(" "));
    fill(picture, pixels(inputs), el("p.aside", `An example of the class ${label}.`));
    await answer();
  });
  control.addEventListener("input", () => fill(picture));
  const element = [picture, form.field({ name: "inputs", help }, control)];
  return { element, button: about.builtin.includes(run.data) && take };
}

function pixels(values) {
  const side = Math.sqrt(values.length);
  if (!Number.isInteger(side)) return null;
  const canvas = el("canvas.pixels", {
    width: side,
    height: side,
    role: "img",
    "aria-label": "The example",
  });
  const colours = values.flatMap((ink) => [...Array(3).fill(255 * (1 - ink)), 255]);
  canvas.getContext("2d").putImageData(new ImageData(Uint8ClampedArray.from(colours), side), 0, 0);
  return canvas;
}

/** `answers` are the columns that `april-bp predict` would write, as [name, value]. */
function verdict({ answers, coverage }, model) {
  const plain = (value) => (typeof value === "string" ? plainCell(value) : value);
  const named = new Map(answers.map(([name, value]) => [name, plain(value)]));
  if (!named.has("prediction"))
    return facts([...named].map(([name, value]) => [name, measure("", value)]));
  const shares = answers.filter(([name]) => name.startsWith("probability_"));
  const likeliest = shares.toSorted((a, b) => b[1] - a[1]).slice(0, MOST_BARS);
  const [lower, upper] = ["lower", "upper"].map((end) => measure("", named.get(end)));
  return [
    el(
      "",
      el("p.aside", model.targets.join(", ")),
      el("p.answer", measure("", named.get("prediction"))),
    ),
    coverage &&
      el("p", `${percent(coverage, 0)} of such records lie between ${lower} and ${upper}.`),
    shares.length > 0 &&
      bars(likeliest.map(([name, share]) => [name.slice("probability_".length), share])),
  ];
}
