task: products_binary
dataset_path: json
dataset_kwargs: {data_files: {test: products.jsonl}}
test_split: test
output_type: multiple_choice
doc_to_text: "Q: Is {{question}} equal to {{claim}}?\nA:"
doc_to_choice: ["no", "yes"]
doc_to_target: holds
metric_list:
  - {metric: acc, aggregation: mean, higher_is_better: true}
  - {metric: f1, aggregation: f1, higher_is_better: true}
  - {metric: mcc, aggregation: matthews_corrcoef, higher_is_better: true}
metadata: {version: 1.0}
