"""Random decoder-only models, with the tiny vocabulary and a chat template."""

import torch
from tokenizers import processors
from transformers import AutoConfig, AutoModelForCausalLM

from tests import tiny

TEMPLATE = (
    "bal {% for message in messages %}{{ message.content }}{% endfor %}{% if add_generation_prompt %} not{% endif %}"
)
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
GROUPED = SIZES | {"intermediate_size": 64, "num_key_value_heads": 2, "max_position_embeddings": 256}
ARCHITECTURES = {
    "llama": GROUPED,
    "gpt2": SIZES | {"max_position_embeddings": 64},
    "bloom": SIZES,  # its positions come from the mask
    "mistral": GROUPED | {"sliding_window": 6},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4},  # it keeps no keys
}


def model(architecture="llama", seed=0):
    tokens = {"vocab_size": len(tiny.WORDS) + 3, "eos_token_id": 1, "bos_token_id": None, "pad_token_id": None}
    settings = ARCHITECTURES[architecture] | tokens | {"initializer_range": 0.3, "tie_word_embeddings": False}
    torch.manual_seed(seed)
    built = AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **settings))
    built.eval().requires_grad_(False).get_output_embeddings().weight[1] *= 1.5  # so that some rows end early
    return built


def tokenizer():
    made = tiny.tokenizer()
    made.backend_tokenizer.post_processor = processors.TemplateProcessing(single="$A")
    made.chat_template, made.pad_token, made.bos_token = TEMPLATE, None, "</s>"
    return made


def save(folder, built=None):
    (built or model()).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder


def row_by_row(built, texts, chat=True, tokens=None, **settings):
    """What transformers writes, with none of this project's code."""
    tokens, outputs = tokens or tokenizer(), []
    for text in texts:
        message = [{"role": "user", "content": text}]
        if chat:
            inputs = tokens.apply_chat_template(message, add_generation_prompt=True, return_tensors="pt")
        else:
            inputs = tokens(text, return_tensors="pt")
        ids = inputs["input_ids"]
        [row] = built.generate(input_ids=ids, attention_mask=torch.ones_like(ids), do_sample=False, **settings)
        outputs.append(tokens.decode(row[ids.shape[1] :], skip_special_tokens=True).strip())
    return outputs
