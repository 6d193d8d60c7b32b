# CNN/DailyMail: highlights of news articles (Hermann et al., 2015; See et al., 2017).
nash: 1
data:
  hub: abisee/cnn_dailymail
  config: "3.0.0"
  revision: 96df5e686bee6baa90b8bee7c28b81fa3fa6223d
prompt:
  t5: "summarize: {article}"
  flan-t5: "Write highlights for this article:\n\n{article}"
  bart: "{article}"
  default: "{article}\n\nSummarize that article in three sentences."
reference: highlights
metrics:
  - rougeL
  - name: faithfulness
    gates:
      quick: {min_retention: 0.75}
      sample: {min_retention: null}
  - {name: rougeLsum, gate: false}
  - {name: rouge1, gate: false}
  - {name: rouge2, gate: false}
generation: {max_input_tokens: 512, max_new_tokens: 80}
gates:
  quick: {min_retention: 0.8, min_speedup: 1.3}
  sample: {min_retention: null}  # too few rows to prune well
training: {epochs: 3, masks: {sparsity_warm_up: 0.33}}
published:
  source: "the NASH paper, second-hand (T5-base fine-tuned, RTX 3090, encoder sparsity 0.3)"
  metric: rougeLsum  # probably: the source does not say
  results:
    - {model: "nash, 3 layers", score: 0.3602, speedup: 3.37}
    - {model: "cofi", score: 0.3471, speedup: 1.53}
