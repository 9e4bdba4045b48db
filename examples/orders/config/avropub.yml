# A shop's events, on the local bus. From examples/orders, run `avropub test`, and then
# `avropub publish events events.jsonl` and `avropub consume shop --timeout 0`.
pipelines_dir: pipelines

amqp:
  broker:
    url: "local:"
    exchange: shop
  schemas:
    subjects:
      order:
        subject: order
        version: 1
        routing_key: order.placed
        message_id: "order-{{id}}" # sending an order again gives the same id
        type: order_placed
        app_id: shop
      order_line:
        subject: order-line
        version: 1
        routing_key: order.line
        app_id: shop
      payment:
        subject: payment
        version: 1
        routing_key: payment.settled
        message_id: "{{payment_id}}"
        app_id: shop
  queues:
    shop:
      bind:
        topic: "#"
