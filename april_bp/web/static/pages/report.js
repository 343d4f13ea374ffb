// A run's report.html, in a frame that runs no script, in the page's own colours.

import { address } from "../api.js";
import { el, refill } from "../dom.js";
import { empty } from "../parts/states.js";
import { isActive } from "../store.js";

const STYLES = ["styles/theme.css", "styles/report.css"];

export function reportTab(body, name) {
  return (run) => {
    const isThere = run.state === "finished" && run.files.includes("report.html");
    const why = isActive(run) ? "It is written when the run ends." : "This run has written none.";
    refill(body, [isThere, why], () => (isThere ? report(run) : empty("No report", why)));
  };
}

function report(run) {
  const place = { path: `${run.name}/report.html` };
  const frame = el("iframe", {
    title: "Report",
    sandbox: "allow-same-origin",
    src: address("shown", place),
  });
  frame.style.visibility = "hidden";
  frame.onload = async () => {
    const texts = await Promise.all(STYLES.map(async (url) => (await fetch(url)).text()));
    const { contentDocument: inner, contentWindow: view } = frame;
    if (!inner) return;
    const sheet = new view.CSSStyleSheet();
    sheet.replaceSync(texts.join("\n"));
    inner.adoptedStyleSheets = [sheet];
    inner.body.className = `${run.command} ${run.task}`;
    const fit = () => (frame.style.height = `${inner.body.offsetHeight}px`);
    new ResizeObserver(() => requestAnimationFrame(fit)).observe(inner.body);
    frame.style.visibility = "";
  };
  const save = el(
    "a.button",
    { href: address("download", place), download: true },
    "Download the report",
  );
  return el(".card", frame, el(".row", save));
}
