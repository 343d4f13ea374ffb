// Words and numbers as people read them.

const digits = (most) => new Intl.NumberFormat("en", { maximumSignificantDigits: most }).format;
const [three, four] = [digits(3), digits(4)];
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const clock = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
const NAMES = { train_loss: "Training loss", out: "Folder", l2: "L2" };

export const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
export const percent = (share, places = 1) => `${(100 * share).toFixed(places)}%`;
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
export const moment = (seconds) => (seconds ? clock.format(Math.min(1000 * seconds, 8e15)) : "");
export const short = (value) => (value < 1000 ? three(value) : compact.format(value));

export function number(value) {
  const size = Math.abs(value);
  if (size && (size < 1e-4 || size >= 1e12)) return value.toExponential(2);
  return size >= 1000 ? whole(value) : four(value);
}

/** "validation_roc_auc" becomes "Validation ROC-AUC". */
export function title(name) {
  if (Object.hasOwn(NAMES, name)) return NAMES[name];
  const words = name.replace("roc_auc", "ROC-AUC").replace(/rmse|^mae$|gpu/, (s) => s.toUpperCase());
  return (words.charAt(0).toUpperCase() + words.slice(1)).replaceAll("_", " ");
}

/** A finished run has one of these from its report, unless it tells classes apart. */
export const HEADLINES = ["mae", "rmse", "perplexity"];

/** Write a measure by its name, such as "test_error". */
export function measure(name, value) {
  if (typeof value !== "number") return value ?? "";
  if (name.endsWith("_error")) return percent(value, 2);
  return name.startsWith("seconds") ? duration(value) : number(value);
}

export function duration(seconds) {
  if (seconds < 1) return `${three(1000 * seconds)} ms`;
  if (seconds < 59.5) return `${three(seconds)} s`;
  const [all, minutes] = [Math.round(seconds), Math.round(seconds / 60)];
  if (all < 3600) return `${Math.floor(all / 60)} min ${all % 60} s`;
  if (minutes < 48 * 60) return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  return `${whole(seconds / 86400)} days`;
}

/** A cell of the answers, without the mark that keeps a spreadsheet from running it. */
export const plainCell = (text) => text.replace(/^'(?=\s*[-+=@])/, "");
