// Small pieces that every page uses: empty, waiting and error states, notices and figures.

import { button, el, fill, select } from "../dom.js";
import { percent, title, whole } from "../format.js";

export function heading(text, ...actions) {
  document.title = `${text} · april_bp`;
  return el(".heading", el("h1", text), el(".row", actions));
}

export const waiting = (text) => el("p.waiting", { role: "status" }, text);
export const failure = (error) => el("p.notice.error", { role: "alert" }, error.message);
export const statePill = (state) => el("span", { class: `state ${state}` }, title(state));

export const empty = (headline, text, ...actions) =>
  el(".card.empty", el("h2", headline), el("p", text), el(".row", actions));

/** `shown` turns a text into what stands for it. */
export const notices = ({ warnings = [], notes = [] }, shown = String) => [
  warnings.map((text) => text && el("p.notice.warning", shown(text))),
  notes.length > 0 &&
    el(
      "ul.notes",
      notes.map((text) => el("li", shown(text))),
    ),
];

/** Each row is [label, value, a smaller remark]. One without a value is left out. */
export function figures(rows) {
  const figure = ([label, value, remark]) =>
    el("", el("dt", label), el("dd", value, remark && el("small", remark)));
  return el("dl.figures", rows.filter((row) => row?.[1]).map(figure));
}

export function facts(rows) {
  const fact = ([label, value]) => [el("dt", label), el("dd", String(value))];
  return el("dl.facts", rows.filter((row) => row?.[1]).map(fact));
}

/** Each row is [a text or an element, its probability]. */
export function bars(rows) {
  const bar = ([label, share]) => [
    typeof label === "string" ? el("span", label) : label,
    el("progress", { value: share, "aria-hidden": "true" }),
    el("span.numeric", percent(share)),
  ];
  return el(".bars", rows.map(bar));
}

export function commandLine(text) {
  const copy = button(".small", "Copy", async () => {
    await navigator.clipboard.writeText(text);
    copy.textContent = "Copied";
  });
  const label = el("span.aside", "The same in a terminal");
  const parts = text.split(/ (?=--)/).map((part, at) => [at && " ", el("span", part)]);
  return el(".command", el(".heading", label, copy), el("pre", el("code", parts)));
}

/** A button that ignores presses while its job runs, and shows a failure in `trouble`. */
export function action(selector, label, trouble, job) {
  const element = button(selector, label, async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    fill(trouble);
    await job().catch((error) => fill(trouble, failure(error)));
    element.ariaBusy = null;
  });
  return element;
}

/** Draw the first of some named items, and return a menu of them. There are `count` in all. */
export function chooser(noun, items, count, draw) {
  const options = items.map(({ name }, at) => [at, name]);
  const menu = select(options, "0", { oninput: () => draw(items[menu.value]) });
  const label = count > items.length ? `The first ${items.length} of ${whole(count)}` : noun;
  draw(items[0]);
  return count > 1 && el("label.inline", label, menu);
}
