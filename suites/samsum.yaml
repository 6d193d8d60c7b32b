# SAMSum: summaries of messenger chats (Gliwa et al., 2019; CC BY-NC-ND 4.0).
nash: 1
data:
  hub: knkarthick/samsum
prompt:
  t5: "summarize: {dialogue}"
  flan-t5: "{dialogue}\n\nBriefly summarize that dialogue."
  bart: "{dialogue}"
  default: "{dialogue}\n\nSummarize that dialogue in one or two sentences."
reference: summary
metrics:
  - rougeL
  - name: faithfulness
    gates:
      quick: {min_retention: 0.75}
      sample: {min_retention: null}
  - {name: rouge1, gate: false}
  - {name: rouge2, gate: false}
generation: {max_input_tokens: 512, max_new_tokens: 64}
gates:
  quick: {min_retention: 0.7, min_speedup: 1.3}
  sample: {min_retention: null}  # too few rows to prune well
published:
  source: "the NASH paper, second-hand (T5-base fine-tuned, RTX 3090, encoder sparsity 0.3)"
  results:
    - {model: "dense", score: 0.4333}
    - {model: "nash, 4 layers", score: 0.4134, speedup: 2.99}
    - {model: "nash, 2 layers", score: 0.3889, speedup: 5.53}
    - {model: "cofi", score: 0.3735, speedup: 1.45}
