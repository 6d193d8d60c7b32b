# XSum: one-sentence summaries of BBC articles (Narayan et al., 2018).
nash: 1
data:
  hub: EdinburghNLP/xsum
prompt:
  t5: "summarize: {document}"
  flan-t5: "Summarize this article in one sentence:\n\n{document}"
  bart: "{document}"
  default: "{document}\n\nSummarize that article in one sentence."
reference: summary
metrics:
  - rougeL
  - name: faithfulness
    gates:
      quick: {min_retention: 0.7}
      sample: {min_retention: null}
  - {name: rouge1, gate: false}
  - {name: rouge2, gate: false}
generation: {max_input_tokens: 512, max_new_tokens: 64}
gates:
  quick: {min_retention: 0.8, min_speedup: 1.3}
  sample: {min_retention: null}  # too few rows to prune well
training: {epochs: 3, masks: {sparsity_warm_up: 0.33}}
published:
  source: "the NASH paper, second-hand (T5-base fine-tuned, RTX 3090, encoder sparsity 0.3)"
  results:
    - {model: "dense", score: 0.2866}
    - {model: "nash, 4 layers", score: 0.2864, speedup: 1.64}
