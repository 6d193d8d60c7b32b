# TweetQA as a task of exact answers, for a small decoder-only model (Xiong et al., 2019; CC BY-SA 4.0).
nash: 1
data:
  hub: ucsbnlp/tweet_qa
prompt: "Tweet: {Tweet}\nQuestion: {Question}\nThe short answer is \""
chat: false
reference: Answer
metrics: [accuracy]
generation: {max_input_tokens: 256, max_new_tokens: 8, stop: ["\"", ".", "\n"]}
