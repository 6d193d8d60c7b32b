# BIG-Bench Hard: 27 reasoning subtasks (Suzgun et al., 2022; MIT).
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
prompt: "Q: {input}\nA:"
reference: target
answer:
  - '(?i)answer(?: is:?|:)\s*(.+)'  # where the reasoning ends
  - '\(([A-R])\)'                   # an option's letter
  - '^(.+?)\.$'                     # a full stop
metrics: [accuracy]
generation: {max_input_tokens: 2048, max_new_tokens: 64}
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
    generation: {max_new_tokens: 256}
gates:
  # No min_retention: models of this size score near chance.
  quick: {min_speedup: 1.3}
