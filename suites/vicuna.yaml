# Vicuna's 80 questions (Chiang et al., 2023; Apache-2.0). The references are gpt-3.5-turbo's answers.
nash: 1
data:
  files:
    validation: https://raw.githubusercontent.com/lm-sys/vicuna-blog-eval/29e5d37/eval/table/question.jsonl
  join:
    file: https://raw.githubusercontent.com/lm-sys/vicuna-blog-eval/29e5d37/eval/table/answer/answer_gpt35.jsonl
    on: question_id
  columns: {instruction: text, output: joined.text}
calibrate_on: dolly
prompt:
  t5: "question: {instruction} context:"
  default: "{instruction}"
reference: output
metrics: [rougeL]
generation: {max_input_tokens: 512, max_new_tokens: 64}
gates:
  # No min_retention: t5-base scores too little here for retention to mean much.
  quick: {min_speedup: 1.3}
published:
  source: "the NASH paper, second-hand (T5-base fine-tuned, RTX 3090, encoder sparsity 0.3)"
  results:
    - {model: "nash, 3 layers", score: 0.2107, speedup: 4.24}
    - {model: "t5-small", score: 0.174, speedup: 2.21}
