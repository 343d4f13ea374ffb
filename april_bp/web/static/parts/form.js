// Form: the values that were typed, and a control for each field that the server describes.

import { about } from "../api.js";
import { button, el, fill, select } from "../dom.js";
import { title } from "../format.js";
import { pickPath } from "./picker.js";
import { waiting } from "./states.js";
import { upload } from "./upload.js";

const SWITCH = [
  ["true", "Yes"],
  ["false", "No"],
];
let controls = 0;

export class Form {
  #fields = new Map(); // by name: its control, and where its problem goes

  /** `values` holds a text, or a list of texts, by name. */
  constructor(values, onchange = () => {}) {
    this.values = values;
    this.onchange = onchange;
  }

  set(name, value) {
    this.values[name] = value;
    const control = this.#fields.get(name)?.control;
    if (control) control.value = [value ?? []].flat().join("\n");
    this.onchange(name);
  }

  /** Make a field's element. A `control` of the caller's own must call `set` itself. */
  field(field, control = this.#control(field)) {
    control.id = `field-${++controls}`;
    const problem = el("p.problem", { id: `${control.id}-problem`, role: "alert" });
    const help = el("p.aside", { id: `${control.id}-help` }, field.help);
    const label = el("label", { for: control.id }, field.label ?? title(field.name));
    control.setAttribute("aria-describedby", `${problem.id} ${help.id}`);
    this.#fields.set(field.name, { control, problem });
    const element = el(".field", label, control, problem, help);
    if (field.kind === "file" && !["out", "data_dir"].includes(field.name))
      this.#addFileButtons(field, element, control);
    return element;
  }

  /** Return a message in which each flag of the command line leads to its field. */
  linked = (text) =>
    text.split(/(--[a-z][a-z0-9-]*)/).map((part, at) => {
      const { control } = (at % 2 && this.#fields.get(part.slice(2).replaceAll("-", "_"))) || {};
      return control?.isConnected ? button(".link", part, () => reveal(control).focus()) : part;
    });

  /** Show what an empty field stands for. */
  showDefaults(defaults) {
    for (const [name, { control }] of this.#fields) {
      if (this.values[name]) continue;
      const text = new Map(SWITCH).get(defaults[name]) ?? defaults[name];
      if (control.dataset.hasDefault) control[0].text = text ? `Default (${text})` : "Default";
      else control.placeholder = text ?? "";
    }
  }

  /** Put a problem beside its field, or clear them all. Return that field's control, if any. */
  showProblem(found) {
    let blamed;
    for (const [name, { control, problem }] of this.#fields) {
      const text = found?.field === name && control.isConnected ? found.message : "";
      if (problem.textContent !== text) fill(problem, this.linked(text));
      control.ariaInvalid = text ? "true" : null;
      if (text) blamed = control;
    }
    return blamed && reveal(blamed);
  }

  #control({ name, kind, choices = [], is_list: isList }) {
    const options = kind === "switch" ? SWITCH : choices.map((each) => [each, each]);
    const plain = { spellcheck: "false", autocomplete: "off" };
    let control = isList ? el("textarea", { rows: 1, ...plain }) : el("input", plain);
    if (options.length)
      control = select([["", "Default"], ...options], "", { "data-has-default": 1 });
    control.value = [this.values[name] ?? []].flat().join("\n");
    control.addEventListener("input", () => {
      this.values[name] = isList ? control.value.split("\n") : control.value;
      this.onchange(name);
    });
    return control;
  }

  #addFileButtons({ name, takesFolders }, element, control) {
    const progress = el(".aside", { role: "status" });
    const send = async (files) => {
      if (!files.length) return;
      try {
        const { path, line } = await upload([...files], (text) => fill(progress, waiting(text)));
        this.set(name, path);
        fill(progress, line);
      } catch (error) {
        fill(progress);
        this.showProblem({ field: name, message: error.message });
      }
    };
    const uploader = (text, attributes) => {
      const input = el("input", { type: "file", hidden: true, ...attributes });
      input.onchange = () => send(input.files).then(() => (input.value = ""));
      const hint = `From your computer; up to ${about.upload_limit.text} a file`;
      return [input, button("", text, () => input.click(), { title: hint })];
    };
    const browse = async () => {
      const path = await pickPath();
      if (!path) return;
      fill(progress);
      this.set(name, path);
    };
    const row = el(".row");
    control.replaceWith(row, progress);
    fill(row, control, button("", "Browse…", browse), uploader("Upload…", { multiple: true }));
    if (takesFolders) row.append(...uploader("Upload folder…", { webkitdirectory: true }));
    control.addEventListener("input", () => fill(progress));
    element.classList.add("file");
    element.ondragleave = () => element.classList.remove("dropping");
    element.ondragover = (event) => {
      event.preventDefault();
      element.classList.add("dropping");
    };
    element.ondrop = (event) => {
      event.preventDefault();
      element.classList.remove("dropping");
      send(event.dataTransfer.files);
    };
  }
}

function reveal(control) {
  control.closest("details")?.setAttribute("open", "");
  return control;
}

/** Lay fields out under their groups' titles: the settings first, and in a group the files last. */
export function grouped(form, fields) {
  const rank = ({ group, is_setting: isSetting }) =>
    group === "Stopping" ? 0 : isSetting ? 1 : group ? 2 : 4;
  const place = (field) => rank(field) + (field.kind === "file");
  const sorted = fields.toSorted((a, b) => place(a) - place(b));
  const groups = Map.groupBy(sorted, (field) => field.group || "General");
  const element = (field) =>
    form.field(field.is_list ? { ...field, help: `${field.help} One to a line.` } : field);
  return [...groups].map(([group, members]) =>
    el("fieldset", el("legend", group), el(".fields", members.map(element))),
  );
}
