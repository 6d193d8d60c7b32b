"""A random Llama as a GGUF file. It reads any text as bytes, and writes the tiny vocabulary's words."""

import shutil

import gguf
import numpy as np
import psutil
import pytest

from tests import tiny

WIDTH = 256  # the least that every type's blocks divide
LAYERS = 3
TEMPLATE = "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}assistant:"
needs_llama_cpp = pytest.mark.skipif(not shutil.which("llama-server"), reason="llama-server is not on PATH")


def write(file, seed=0, template=TEMPLATE, architecture="llama", **splitting):
    writer = gguf.GGUFWriter(file, architecture, **splitting)
    writer.add_context_length(4096)
    writer.add_embedding_length(WIDTH)
    writer.add_block_count(LAYERS)
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(4)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    words = [f"▁{word}" for word in dict.fromkeys(tiny.WORDS)]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *words]
    kinds = gguf.TokenType
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.UNKNOWN, *[kinds.CONTROL] * 2, *[kinds.BYTE] * 256, *[kinds.NORMAL] * len(words)])
    if template:
        writer.add_chat_template(template)

    rng = np.random.default_rng(seed)

    def matrix(rows, scale):
        return rng.normal(0, scale, (rows, WIDTH)).astype(np.float16)

    output = matrix(len(tokens), 0.3)
    output[: -len(words)] = 0
    tensors = {"token_embd": matrix(len(tokens), 1), "output": output, "output_norm": np.ones(WIDTH, np.float32)}
    for layer in range(LAYERS):
        tensors |= {f"blk.{layer}.{name}_norm": np.ones(WIDTH, np.float32) for name in ("attn", "ffn")}
        for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
            tensors[f"blk.{layer}.{name}"] = matrix(WIDTH, 0.08)
    for name, weights in tensors.items():
        writer.add_tensor(f"{name}.weight", weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return file


def servers(folder):
    """Return the live servers that were started in a folder."""
    found = psutil.process_iter(["name", "cwd"])
    return [each for each in found if each.info["name"] == "llama-server" and each.info["cwd"] == str(folder)]
