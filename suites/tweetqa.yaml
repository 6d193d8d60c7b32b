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
