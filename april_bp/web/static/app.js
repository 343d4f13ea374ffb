// Starts the page, and shows what its address names.

import { about, get } from "./api.js";
import { el, fill } from "./dom.js";
import { comparePage } from "./pages/compare.js";
import { runPage } from "./pages/run.js";
import { runsPage } from "./pages/runs.js";
import { startPage } from "./pages/start.js";
import { empty } from "./parts/states.js";
import { connect } from "./store.js";

// Each fills `page`, and stops listening when `signal` aborts.
const PAGES = new Map([
  ["runs", runsPage],
  ["run", runPage],
  ["compare", comparePage],
  ...["train", "sweep", "simulate"].map((command) => [command, startPage.bind(null, command)]),
]);

const main = document.querySelector("main");
let leaving;

async function show() {
  const [name, query] = location.hash.slice(2).split("?");
  const section = ["train", "sweep", "simulate"].includes(name) ? name : "runs";
  for (const item of document.querySelectorAll(".top nav a")) {
    item.ariaCurrent = item.hash === `#/${section}` ? "page" : null;
  }
  if (leaving) main.focus({ preventScroll: true });
  leaving?.abort();
  leaving = new AbortController();
  const page = el(".stack");
  fill(main, page);
  scrollTo(0, 0);
  try {
    await (PAGES.get(name) ?? runsPage)(page, new URLSearchParams(query), leaving.signal);
  } catch (error) {
    const back = el("a.button", { href: "#/runs" }, "All runs");
    fill(page, empty("This page cannot be shown", error.message, back));
  }
}

function showTrouble(text) {
  const line = document.querySelector("#connection");
  if (line.textContent !== text) line.textContent = text;
  line.hidden = !text;
}

history.replaceState(null, "", `/${location.hash}`); // the cookie holds the token now
Object.assign(about, await get("about"));
document.querySelector("#folder").textContent = about.folder;
connect(showTrouble);
addEventListener("hashchange", show);
show();
