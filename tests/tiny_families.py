"""A random model of each family for translation and speech, with that family's own kind of tokenizer."""

import io
import json
import wave

import numpy as np
import torch
import transformers as hf
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer
from tokenizers.pre_tokenizers import ByteLevel

from pytest_nash.core.audio import Audio, hashed
from pytest_nash.loading.pretrained import auto_class
from tests import tiny

LANGUAGES = {
    "mt5": (None, None),
    "marian": ("en", "de"),
    "mbart": ("fr", "de"),
    "mbart50": ("fr_XX", "de_DE"),
    "m2m100": ("fr", "de"),
    "nllb": ("fra_Latn", "deu_Latn"),
    "pegasus": (None, None),
    "whisper": ("de", None),
}
MODEL_TYPES = {"mbart50": "mbart", "m2m100": "m2m_100", "nllb": "m2m_100"}
WHISPER_TOKENS = ["startoftranscript", "en", "zh", "de", "translate", "transcribe", "startoflm", "startofprev"]
WHISPER_TOKENS += ["nospeech", "notimestamps"]


def _pieces(folder):
    options = {"vocab_size": 40, "hard_vocab_limit": False, "minloglevel": 2, "num_threads": 1}
    SentencePieceTrainer.train(sentence_iterator=iter(tiny.texts(200)), model_prefix=folder / "pieces", **options)
    trained = SentencePieceProcessor(file := str(folder / "pieces.model"))
    return file, [trained.id_to_piece(number) for number in range(3, len(trained))]


def _tokenizer(name, folder):
    if name == "whisper":
        letters = sorted(token for token in ByteLevel.alphabet() if token.isascii() or token == "Ġ")
        tokenizer = hf.WhisperTokenizer(vocab={token: n for n, token in enumerate([*letters, "<|endoftext|>"])})
        tokenizer.add_special_tokens({"additional_special_tokens": [f"<|{token}|>" for token in WHISPER_TOKENS]})
        return tokenizer
    if name in ("mt5", "pegasus"):
        return tiny.tokenizer()
    file, pieces = _pieces(folder)
    tokens = ["</s>", "<unk>", *pieces, "<pad>"] if name == "marian" else ["<s>", "<pad>", "</s>", "<unk>", *pieces]
    ids = {token: number for number, token in enumerate(tokens)}
    (vocabulary := folder / "pieces.json").write_text(json.dumps(ids))
    if name == "marian":
        return hf.MarianTokenizer(file, file, str(vocabulary))
    if name == "m2m100":
        return hf.M2M100Tokenizer(str(vocabulary), file)
    if name == "nllb":
        return hf.NllbTokenizer(ids, extra_special_tokens=["eng_Latn", "fra_Latn", "deu_Latn"])
    scored = [(token, -1.0) for token in (*tokens, "en_XX", "fr_XX", "de_DE", "<mask>")]
    return (hf.MBartTokenizer if name == "mbart" else hf.MBart50Tokenizer)(scored)


def save(name, folder, scratch):
    torch.manual_seed(0)
    tokenizer = _tokenizer(name, scratch)
    end, pad = tokenizer.eos_token_id, tokenizer.eos_token_id if name == "whisper" else tokenizer.pad_token_id
    size = 1 + max((tokenizer.get_vocab() | getattr(tokenizer, "lang_token_to_id", {})).values())
    start = end + 1 if name == "whisper" else pad if name in ("mt5", "marian", "pegasus") else end
    keys = tiny.config("flan-t5" if name == "mt5" else "bart").to_diff_dict()
    keys |= {"vocab_size": size, "eos_token_id": end, "pad_token_id": pad, "decoder_start_token_id": start}
    keys |= {"model_type": MODEL_TYPES.get(name, name), "bos_token_id": end, "forced_eos_token_id": None}
    keys |= {"scale_embedding": True, "decoder_layers": 3, "encoder_layers": 2} if name != "mt5" else {}
    if name == "whisper":
        keys |= {"max_source_positions": 50, "num_mel_bins": 80, "begin_suppress_tokens": None}
    model = auto_class(config := hf.AutoConfig.for_model(**keys)).from_config(config).eval().requires_grad_(False)
    for key, weight in model.named_parameters():
        if key.endswith(".bias") or "norm" in key:
            weight.add_(0.1 * torch.randn_like(weight))
        elif "embed_tokens" in key or "shared" in key:  # or it would write back the token that it read
            weight.normal_(0, 0.05)[tokenizer.all_special_ids] *= 0.3
    special = {f"{key}_token_id": keys[f"{key}_token_id"] for key in ("bos", "eos", "pad", "decoder_start")}
    model.generation_config = hf.GenerationConfig(**special, **_own_tokens(name, tokenizer))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def _own_tokens(name, tokenizer):
    if name != "whisper":
        return {"bad_words_ids": [[tokenizer.pad_token_id], [5], [7, 7]]} if name == "marian" else {}
    ids = {token: tokenizer.convert_tokens_to_ids(f"<|{token}|>") for token in WHISPER_TOKENS}
    return {
        "suppress_tokens": [*range(0, 60, 2), *ids.values()],
        "begin_suppress_tokens": [*range(61, 90, 2), tokenizer.eos_token_id],
        "lang_to_id": {f"<|{code}|>": ids[code] for code in ("en", "zh", "de")},
        "task_to_id": {task: ids[task] for task in ("transcribe", "translate")},
        "no_timestamps_token_id": ids["notimestamps"],
        "is_multilingual": True,
    }


def tones(seed, seconds=0.6, rate=16_000):
    pitches = np.random.default_rng(seed).uniform(100, 3000, (3, 1))
    return np.sin(2 * np.pi * pitches * np.arange(round(seconds * rate)) / rate).mean(0) / 2


def wav(samples, rate=16_000):
    """Of [samples], or [samples, channels]."""
    with wave.open(content := io.BytesIO(), "wb") as file:
        file.setparams((samples.shape[1] if samples.ndim == 2 else 1, 2, rate, 0, "NONE", ""))
        file.writeframes((samples * 2**15).round().astype("<i2").tobytes())
    return content.getvalue()


def clip(content):
    return Audio(content, hashed(content), "clip", "row 1")
