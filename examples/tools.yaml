# Call the right tool for a customer, or none. The chats are model-written and model-labelled.
# Each chat's last turn is the right reply, and is not sent.
nash: 1
data:
  files: {validation: tools/chats.jsonl}
system: >-
  You answer for a garden shop. Call a tool when the customer asks for something that one does, and you have what it
  needs. Otherwise reply in a sentence.
messages: messages
request:
  tools:
    - type: function
      function:
        name: get_order
        description: Look up the state of an order.
        parameters: &by_order
          type: object
          properties:
            order_id: &order_id {type: string, description: A capital letter and four digits}
          required: [order_id]
    - type: function
      function:
        name: cancel_order
        description: Cancel an order.
        parameters: *by_order
    - type: function
      function:
        name: change_city
        description: Send an order to another city.
        parameters:
          type: object
          properties:
            order_id: *order_id
            city: {type: string}
          required: [order_id, city]
    - type: function
      function:
        name: check_stock
        description: Tell whether an item is in stock.
        parameters:
          type: object
          properties:
            item: {type: string, enum: [spade, rake, hose, gloves, shears, wheelbarrow, compost, lantern]}
          required: [item]
metrics: [tool_calls]
generation: {max_new_tokens: 128}
