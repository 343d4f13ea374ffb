// A language model: a sentence's score, and the words that are likely to come next.

import { oneAtATime, post } from "../api.js";
import { button, el, fill } from "../dom.js";
import { number } from "../format.js";
import { Form } from "../parts/form.js";
import { bars, figures } from "../parts/states.js";

const END = "</s>";

export function sentenceCard(run) {
  const [score, next] = [el(".stack", { "aria-live": "polite" }), el(".stack")];

  const update = oneAtATime(async (isStale) => {
    const text = form.values.sentence;
    try {
      const found = await post("sentence", { run: run.name, text });
      if (isStale()) return;
      form.showProblem(null);
      fill(score, text.trim() && scored(found));
      fill(next, bars(found.next.map(([word, share]) => [choice(word), share])));
    } catch (error) {
      form.showProblem({ field: "sentence", message: error.message });
    }
  });

  function choice(word) {
    if (word === END) return el("span.aside", "end of sentence");
    return button(".small", word, () => {
      form.set("sentence", `${form.values.sentence.trim()} ${word}`.trim());
      field.querySelector("input").focus();
    });
  }

  const form = new Form({ sentence: "" }, update);
  const field = form.field({
    name: "sentence",
    help: "Type one, or build it from the likely words.",
  });
  update();
  return el(
    ".split",
    el(".card", el("h2", "Score a sentence"), field, score),
    el("aside.card", el("h2", "Likely next words"), next),
  );
}

function scored({ log10_probability: score, tokens, unknown }) {
  const rows = [
    ["Log10 probability", number(score), "with the sentence's end"],
    ["Perplexity", number(10 ** (-score / tokens)), "less is more natural"],
    ["Tokens", number(tokens)],
  ];
  const strangers = `Not in the vocabulary: ${unknown.join(", ")}`;
  return [figures(rows), unknown.length > 0 && el("p.notice.warning", strangers)];
}
