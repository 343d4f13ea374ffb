"""A feed-forward n-gram language model, on text with a sentence to a line."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from april_bp.core.terminal import tell
from april_bp.models.model import Model
from april_bp.nn.network import MLP
from april_bp.tasks.answers import check_csv_name, write_bytes, write_csv
from april_bp.tasks.base import Prepared, Task
from april_bp.tasks.language.options import LanguageOptions


class LanguageTask(Task):
    names, options, options_title = ("language",), LanguageOptions, "Text (--task language)"

    def prepare(
        self, data: Any, options: LanguageOptions, settings: Mapping[str, Any], recipe_version: int
    ) -> Prepared:
        from april_bp.tasks.language.preparing import prepare_text

        return prepare_text(data, options, settings)

    def restore(self, net: MLP, stored: Mapping[str, Any]) -> Model:
        from april_bp.tasks.language.model import LanguageModel

        return LanguageModel._restored(net, stored)

    def write_answers(self, model: Model, file: Path, output: Path | None, **flags: Any) -> None:
        from april_bp.tasks.language.model import LanguageModel, open_text
        from april_bp.tasks.language.text import about_unknown

        assert isinstance(model, LanguageModel)
        backend = flags.pop("backend")
        text = open_text(file, flags)
        if not text.nbest:
            check_csv_name(output)
            next(text.filled_lines())  # or it is refused as empty
        scores, tokens, unknown = model._scores(text, backend)
        share = unknown / max(1, tokens.sum() - len(tokens))
        for line in text.notes + about_unknown(text.name, share):
            tell(line)
        if text.nbest:
            write_bytes(text.nbest.with_scores(scores), output)
        else:
            write_csv({"log10_probability": scores.round(6), "tokens": tokens}, (), output)
