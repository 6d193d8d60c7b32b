# Self-Instruct's user-oriented tasks (Wang et al., 2023; Apache-2.0). Its authors ask that nobody trains on them.
nash: 1
data:
  # The Hub's copy needs a loading script, so this is the authors' own file.
  files:
    validation: https://raw.githubusercontent.com/yizhongw/self-instruct/0b26ccaa415992100fa32df62d41b994cf928e23/human_eval/user_oriented_instructions.jsonl
  columns: {input: instances.0.input, output: instances.0.output}
calibrate_on: dolly
prompt:
  t5: "question: {instruction} context: {input}"
  default: "{instruction}\n\n{input}"
reference: output
metrics: [rougeL]
generation: {max_input_tokens: 512, max_new_tokens: 64}
gates:
  quick: {min_retention: 0.7, min_speedup: 1.3}
  sample: {min_retention: null}  # too few rows to prune well
