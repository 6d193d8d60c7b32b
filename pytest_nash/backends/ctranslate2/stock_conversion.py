"""Converting a model that cannot be pruned, with CTranslate2's own converter and our int8."""

from pathlib import Path
from typing import Any

from pytest_nash.backends.ctranslate2 import conversion
from pytest_nash.backends.transformers.stock_model import StockModel
from pytest_nash.core.errors import NashError, first_line
from pytest_nash.loading import pretrained
from pytest_nash.models import decoder_balancing


def convert(reference: StockModel, saved: Path, dtype: str, target: Path) -> None:
    """Convert the folder that the model was saved in for transformers, and put its tokenizer in the result."""
    converter = conversion.library().converters.TransformersConverter(str(saved))
    load_model = converter.load_model

    def load_balanced(*arguments: Any, **options: Any) -> Any:
        model = load_model(*arguments, **options).float().eval()
        decoder_balancing.balance(model)
        return model

    if dtype == "int8" and not reference.model.config.is_encoder_decoder:
        converter.load_model = load_balanced
    try:
        with pretrained.quiet():
            # The converter's own `convert` is not used, as it cannot bound int8 weights against overflow.
            conversion.save(converter._load(), dtype, target)
    except (ValueError, NotImplementedError, AttributeError, KeyError) as error:
        reason = first_line(error).partition(" (")[0]
        raise NashError(f"CTranslate2 cannot convert it: {reason}") from None
    reference.tokenizer.tokenizer.save_pretrained(target / "tokenizer")
    reference.model.generation_config.save_pretrained(target / "tokenizer")
