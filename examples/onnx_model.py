"""Runs an ONNX export for `command:`. It needs `pip install 'optimum-onnx[onnxruntime]'`, in any environment.

    onnx-env/bin/optimum-cli export onnx --model google/flan-t5-small exported
    pytest suites --nash-model=google/flan-t5-small \\
        --nash-candidate="command:onnx-env/bin/python examples/onnx_model.py exported"
"""

import json
import sys

answers, sys.stdout = sys.stdout, sys.stderr  # first, so that no library prints among the answers


def main(folder):
    from optimum.onnxruntime import ORTModelForCausalLM, ORTModelForSeq2SeqLM
    from transformers import AutoConfig, AutoTokenizer

    continues = not AutoConfig.from_pretrained(folder).is_encoder_decoder
    if continues:
        model = ORTModelForCausalLM.from_pretrained(folder)
    else:  # optimum gives a merged decoder caches of the wrong width for some models, such as flan-t5-small
        model = ORTModelForSeq2SeqLM.from_pretrained(folder, use_merged=False)
    tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="left" if continues else "right")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token

    for line in sys.stdin:
        request = json.loads(line)
        texts, chats = request["inputs"], request["chat"] and tokenizer.chat_template
        if chats:
            messages = [[{"role": "user", "content": text}] for text in texts]
            texts = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        cut = {} if continues else {"truncation": True, "max_length": request["max_input_tokens"]}
        inputs = tokenizer(texts, padding=True, add_special_tokens=not chats, return_tensors="pt", **cut)
        settings = {
            key: request[key] for key in ("max_new_tokens", "min_new_tokens", "num_beams", "no_repeat_ngram_size")
        }
        tokens = model.generate(**inputs, **settings, length_penalty=request["length_penalty"], do_sample=False)
        written = tokens[:, inputs["input_ids"].shape[1] :] if continues else tokens
        outputs = tokenizer.batch_decode(written, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        print(json.dumps({"outputs": outputs}), file=answers, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
