# Does a statement agree with a paper's table and the text around it? Give your records with --nash-data=DIR.
nash: 1
data: {public: false}
calibrate_on: dolly  # with hundreds of records, leave this out: they are then split, and pruned on
examples:
  - statement: "{all_context[perturb_sentence_id]}"
    verdict: agrees
  - statement: "{output.perturbed_statement}"
    verdict: disagrees
    explanation: "{output.perturbed_explanation}"
clean:
  table_html: {html: true}
  all_context: {one_line: true}
  # The markers, line breaks and spaces before punctuation would each give the verdict away.
  statement: {remove: ['\[paragraph id\s*=\s*\d+\]', '\s+(?=[).,;:]+(\s|$))'], one_line: true}
# The statement comes first, so that a long context is what gets cut.
prompt:
  t5: "rte sentence2: {statement} sentence1: {table_html} {all_context}"
  default: "Statement: {statement}\n\nTable:\n{table_html}\n\nText:\n{all_context}\n\nDoes the statement agree with the table and the text? Answer yes or no."
reference: verdict
labels:
  t5: {agrees: entailment, disagrees: not_entailment}
  default: {agrees: "yes", disagrees: "no"}
scoring: likelihood
metrics: [accuracy]
follow_up:
  prompt:
    t5: "question: Why is this statement wrong? {statement} context: {table_html} {all_context}"
    default: "Statement: {statement}\n\nTable:\n{table_html}\n\nText:\n{all_context}\n\nThe statement is wrong. Explain why."
  reference: explanation
  metrics: [rougeL]
generation: {max_input_tokens: 2048, max_new_tokens: 64}
gates:
  quick: {min_retention: 0.7, min_speedup: 1.3}
  sample: {min_retention: null}  # too few rows to prune well
