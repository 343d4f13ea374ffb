"""A small language, in which a verb agrees with a subject that may stand three words before it."""

import random


def sentences(count, seed=0):
    pick = random.Random(seed).choice
    animals, sizes = ["cat", "dog", "NA", "007", "café"], ["", "big ", "very old "]

    def sentence():
        plural = pick(["", "s"])
        verb = pick(["see", "like", "hear"]) + "s" * (not plural)
        return f"the {pick(animals)}{plural} {pick(['', 'now ', 'over there '])}{verb} a " + (
            f"{pick(sizes)}{pick(animals)}"
        )

    return [sentence() for _ in range(count)]


def write_texts(folder):
    """Write the files that the manual names."""
    (folder / "corpus.txt").write_text("\n".join(sentences(300)) + "\n", "utf-8")
    (folder / "sentences.txt").write_text("\n".join(sentences(20, seed=1)) + "\n", "utf-8")
    hypotheses = enumerate(sentences(6, seed=2))
    lines = (
        f"{at // 3} ||| {text} ||| LM0= -{at}.5 TM0= 1 2 ||| -1.5\n" for at, text in hypotheses
    )
    (folder / "list.nbest").write_text("".join(lines), "utf-8")
