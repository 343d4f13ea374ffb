// The dialog that chooses a file or a folder of the workspace.

import { get } from "../api.js";
import { button, el, fill } from "../dom.js";
import { whole } from "../format.js";
import { failure } from "./states.js";

/** Resolve to a path, or to "" if the user cancels. */
export function pickPath() {
  const [place, entries] = [el("p.aside"), el(".entries")];
  const takeFolder = button("", "Use this folder", () => dialog.close(current));
  const buttons = el(
    ".heading",
    takeFolder,
    button("", "Cancel", () => dialog.close()),
  );
  const card = el(".card", el("", el("h2", "Choose a file or a folder"), place), entries, buttons);
  const dialog = el("dialog", { "aria-label": "Choose a file or a folder" }, card);
  let current = ".";

  function entry({ name, size }) {
    const path = current === "." ? name : `${current}/${name}`;
    const label = [el("span", size ? name : `${name}/`), el("span.aside", size)];
    return size
      ? button("", label, () => dialog.close(path))
      : button(".folder", label, () => open(path));
  }

  async function open(path) {
    try {
      const listing = await get("files", { path });
      current = listing.path;
      const isTop = current === ".";
      place.textContent = isTop ? "In the folder that april-bp ui serves" : `In ${current}`;
      takeFolder.disabled = isTop;
      fill(
        entries,
        !isTop && button(".folder", "← Up", () => open(`${current}/..`)),
        listing.entries.map(entry),
        !listing.entries.length && el("p.aside", "This folder is empty."),
        listing.more > 0 && el("p.aside", `And ${whole(listing.more)} more; type their path.`),
      );
      entries.querySelector("button")?.focus();
    } catch (error) {
      entries.prepend(failure(error));
    }
  }

  document.body.append(dialog);
  dialog.showModal();
  open(".");
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue);
    });
  });
}
