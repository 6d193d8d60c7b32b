task: copying
dataset_path: json
dataset_kwargs: {data_files: {test: sentences.jsonl}}
test_split: test
output_type: generate_until
doc_to_text: "Copy: {{sentence}}\nA:"
doc_to_target: sentence
generation_kwargs: {until: ["\n"]}
metric_list:
  - {metric: bleu, aggregation: bleu, higher_is_better: true}
  - {metric: chrf, aggregation: chrf, higher_is_better: true}
  - {metric: ter, aggregation: ter, higher_is_better: false}
metadata: {version: 1.0}
