// A sweep's grid: a row for each setting, with the values to try.

import { button, el, select } from "../dom.js";
import { title } from "../format.js";

const HELP =
  "Values are parted by commas, and every combination is trained. With Draws, in the settings, " +
  "a range such as 0..0.5 or log:0.0001..0.1 is drawn from at random.";

export function gridField(form, fields) {
  const settings = fields.filter((field) => field.is_setting);
  const options = settings.map(({ name, flag }) => [flag.slice(2), title(name)]);
  const axes = el(".stack", { role: "group", "aria-label": "Settings to try", tabindex: -1 });

  function store() {
    const pairs = [...axes.children].map(({ children: [name, values] }) => [
      name.value,
      values.value,
    ]);
    form.values.grid = pairs.filter(([, values]) => values.trim()).map((pair) => pair.join("="));
    form.onchange("grid");
  }

  function add(text) {
    const [, name, values] = text.match(/([^=]*)=?(.*)/s);
    const menu = select(options, name, { "aria-label": "Setting", oninput: store });
    const input = el("input", {
      "aria-label": "Values",
      placeholder: "Such as 0.1,0.2",
      value: values,
      oninput: store,
    });
    const row = el(
      ".axis",
      menu,
      input,
      button("", "Remove", () => {
        row.remove();
        more.focus();
        store();
      }),
    );
    axes.append(row);
    return menu;
  }

  const more = button("", "Add a setting", () => add("dropout").focus());
  (form.values.grid ?? []).forEach(add);
  return [
    form.field({ name: "grid", label: "Settings to try", help: HELP }, axes),
    el(".row", more),
  ];
}
