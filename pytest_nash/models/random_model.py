"""Tiny models with random weights, and a tokenizer for them: for trying a device without a download."""

import random
from collections.abc import Sequence
from typing import Any

import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import AutoModelForSeq2SeqLM, BartConfig, PreTrainedTokenizerFast, T5Config

WORDS = [first + second for first in ("ba", "de", "fi", "go", "ku", "la", "me", "no") for second in "lmnprst"]
RESERVED_TOKENS = ("<pad>", "</s>", "<unk>")  # these have the ids 0, 1 and 2


def tokenizer(words: Sequence[str] = WORDS) -> Any:
    """Return a tokenizer that has one token for each word, and ends every text with `</s>`."""
    vocabulary = {word: index for index, word in enumerate([*RESERVED_TOKENS, *words])}
    backend = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    backend.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 1)])
    return PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>", eos_token="</s>", unk_token="<unk>")


def texts(count: int, seed: int = 0, longest: int = 14) -> list[str]:
    """Return `count` texts, each of 3 to `longest` random words."""
    rng = random.Random(seed)
    drawn = []
    for _ in range(count):
        length = rng.randint(3, longest)
        drawn.append(" ".join(rng.choices(WORDS, k=length)))
    return drawn


def config(family: str, **changes: Any) -> Any:
    """Return the config of a tiny "t5", "flan-t5" or "bart", with any changes to its settings."""
    vocab_size = len(WORDS) + len(RESERVED_TOKENS)
    settings: dict[str, Any] = {"vocab_size": vocab_size, "d_model": 32, "pad_token_id": 0, "eos_token_id": 1}
    if family == "bart":
        for side in ("encoder", "decoder"):
            settings |= {f"{side}_layers": 4, f"{side}_attention_heads": 4, f"{side}_ffn_dim": 128}
        settings |= {"bos_token_id": 2, "decoder_start_token_id": 2, "forced_eos_token_id": None}
        settings |= {"init_std": 0.25, "max_position_embeddings": 1024}
        return BartConfig(**(settings | changes))
    # As in flan-t5-small, a head's width differs from d_model / heads.
    settings |= {"d_kv": 6, "num_heads": 4, "d_ff": 128, "num_layers": 4, "decoder_start_token_id": 0}
    if family == "flan-t5":
        settings |= {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
    return T5Config(**(settings | changes))


def encoder_decoder(family: str, attention: str = "sdpa", **changes: Any) -> Any:
    """Return a tiny "t5", "flan-t5" or "bart", whose weights are drawn from torch's global generator.

    Of the three, only "flan-t5" generates varied text.
    """
    model = AutoModelForSeq2SeqLM.from_config(config(family, **changes), attn_implementation=attention)
    model.eval().requires_grad_(False)
    # Biases and norms start out constant, so they are made random too.
    for name, weight in model.named_parameters():
        if "relative_attention_bias" in name:
            weight.normal_()
        elif name.endswith(".bias") or "norm" in name:
            weight.add_(0.1 * torch.randn_like(weight))
    if family == "flan-t5":
        model.lm_head.weight = torch.nn.Parameter(0.3 * torch.randn_like(model.lm_head.weight), requires_grad=False)
    return model
