description: sums
sharing: false
prompts:
  - {label: question, raw: "What is {{question}}?"}
  - {label: order, raw: "Work out {{question}}."}
providers:
  - id: openai:chat:MODEL # run.sh fills this in
    label: candidate
  - id: openai:chat:steady
    label: steady
defaultTest:
  assert:
    - {type: regex, value: '\b{{answer}}$', metric: correct, weight: 3}
    - {type: not-contains, value: The answer, metric: brief}
tests: file://promptfoo_tests.json
