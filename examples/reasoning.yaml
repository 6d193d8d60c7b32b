# BIG-Bench Hard (Suzgun et al., 2022; MIT), after the protocol of Combinatorial Reasoning (Esencan et al., 2024):
# 50 questions of each subtask are scored, and 5 others are for `nash tune`. It says how many calls it will make.
#   pytest reasoning.yaml -k quality --nash-limit=1350 --nash-method=none --nash-model=openai:MODEL@URL --nash-cache-calls=v1
# With --nash-data=DIR, DIR/reasoning holds validation.jsonl and cot-prompts/.
nash: 1
data:
  files: https://raw.githubusercontent.com/suzgunmirac/BIG-Bench-Hard/9ee07bd/bbh/{slice}.json
  split: {validation: 50, train: 5, per_slice: true}
  slices: [
    boolean_expressions, causal_judgement, date_understanding, disambiguation_qa, dyck_languages, formal_fallacies,
    geometric_shapes, hyperbaton, logical_deduction_five_objects, logical_deduction_seven_objects,
    logical_deduction_three_objects, movie_recommendation, multistep_arithmetic_two, navigate, object_counting,
    penguins_in_a_table, reasoning_about_colored_objects, ruin_names, salient_translation_error_detection, snarks,
    sports_understanding, temporal_sequences, tracking_shuffled_objects_five_objects,
    tracking_shuffled_objects_seven_objects, tracking_shuffled_objects_three_objects, web_of_lies, word_sorting,
  ]
slice_by: subtask
prompt: "{input}\n\nEnd your reply with \"The answer is\" and the answer."
reference: target
answer:
  - '(?i)answer(?: is:?|:)\s*(.+)'  # where the reasoning ends
  - '\(([A-R])\)'                   # an option's letter
  - '^[*"]*(.+?)[*".]*$'            # bold type, quotes and a full stop
metrics: [accuracy]
generation: {max_input_tokens: 3072, max_new_tokens: 512}
timing: {batch_size: 1}
strategies:
  - zero-shot
  - name: three-shot-cot
    prompt: "Q: {input}\nA: Let's think step by step."
    shots:
      count: 3
      file: cot-prompts/{slice}.txt
      base: https://raw.githubusercontent.com/suzgunmirac/BIG-Bench-Hard/9ee07bd
      after: "-----"  # the canary notice stands above this line
      start: "Q: "
    generation: {stop: "\nQ: "}
  - name: vote
    self_consistency: &samples  # which the three below share
      samples: 210
      sample_prompt: "Give your reasons, one short sentence on each line, and then the answer.\n\n{prompt}"
  - name: combinatorial
    combinatorial: &method {<<: *samples, mu: 2, alpha: 1, beta: 1, bits: 2}  # put the values of `nash tune` here
  - name: linear
    combinatorial: {<<: *method, select: linear}
  - name: random
    combinatorial: {<<: *method, select: random}
