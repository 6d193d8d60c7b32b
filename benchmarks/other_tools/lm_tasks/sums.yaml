task: sums
dataset_path: json
dataset_kwargs: {data_files: {test: sums.jsonl}}
test_split: test
output_type: generate_until
doc_to_text: "Q: What is {{question}}?\nA:"
doc_to_target: answer
generation_kwargs: {until: ["\n"]}
filter_list:
  - name: strict-match
    filter: [{function: regex, regex_pattern: '^(\d+)$'}, {function: take_first}]
  - name: flexible-extract
    filter: [{function: regex, regex_pattern: '(\d+)'}, {function: take_first}]
metric_list:
  - {metric: exact_match, aggregation: mean, higher_is_better: true}
metadata: {version: 1.0}
