# TweetQA: short answers to questions about tweets (Xiong et al., 2019; CC BY-SA 4.0).
nash: 1
data:
  hub: ucsbnlp/tweet_qa
prompt:
  default: "question: {Question} context: {Tweet}"
  flan-t5: "Answer the question about this tweet.\n\nTweet: {Tweet}\n\nQuestion: {Question}"
reference: Answer
metrics: [meteor, rougeL]
generation: {max_input_tokens: 256, max_new_tokens: 16}
gates:
  quick: {min_retention: 0.75, min_speedup: 1.3}
  sample: {min_retention: null}  # too few rows to prune well
published:
  source: "the NASH paper, second-hand (T5-base fine-tuned, RTX 3090, encoder sparsity 0.3)"
  results:
    - {model: "dense", score: 0.5716}
    - {model: "nash, 4 layers", score: 0.5508, speedup: 2.52}
