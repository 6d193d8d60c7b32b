# Extract an order from a customer's message, as JSON. The rows are model-written and model-labelled.
# A local model refuses `response_format`: remove `request` to gate one.
nash: 1
data:
  files: {validation: extraction/orders.jsonl}
system: >-
  You read messages to a garden shop. Answer with one JSON object that has these fields:
  item (spade, rake, hose, gloves, shears, wheelbarrow, compost or lantern),
  quantity (a whole number: pairs of gloves or shears, and bags of compost),
  city (where it is to be delivered, as the customer writes it, or null),
  express (true only if fast delivery is asked for).
prompt: "{email}"
reference: order
request:
  response_format:
    type: json_schema
    json_schema:
      name: order
      strict: true
      schema: &order
        type: object
        properties:
          item: {type: string, enum: [spade, rake, hose, gloves, shears, wheelbarrow, compost, lantern]}
          quantity: {type: integer}
          city: {type: [string, "null"]}
          express: {type: boolean}
        required: [item, quantity, city, express]
        additionalProperties: false
metrics:
  - json_fields
  - json
  - {name: valid, json_schema: *order, gates: {min_score: 0.95}}
generation: {max_new_tokens: 96}
# To hold a server to limits under load:
# timing: {concurrency: 8}
# gates: {max_p95_latency: 2s, max_p95_first_token: 500ms, max_output_tokens: 60}
