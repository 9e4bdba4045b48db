# One mixed stream. An event of any other type is a dead letter.
events:
  route:
    $match: "{{type}}"
    $cases:
      order_placed: [order, order_line]
      payment_captured: payment
      payment_failed: payment
      ping: null
  tests:
    - record: {type: order_placed}
      keys: [order, order_line]
    - record: {type: ping}
      skip: true
    - record: {type: order_shipped}
      error: one of the cases

order:
  any_version:
    fields:
      orderId: "{{id}}"
      placedAt: "{{placed_at}}"
      customerHash: "{{sha256 (lower customer.email)}}"
      country: {$value: "{{shipping.country}}", $min_length: 2, $max_length: 2}
      currency: "{{upper currency}}"
      shipping: "{{div shipping.cents 100}}"
      goods: {$each: "{{lines}}", $item: "{{round (mul quantity price) 2}}", $sum: true}
    tests:
      - name: money is exact
        record: &order
          id: A-1001
          placed_at: "2026-03-02T09:15:00Z"
          currency: eur
          customer: {email: Buyer@example.com}
          shipping: {country: DE, cents: 495}
          lines:
            - {sku: TEA-250, quantity: 2, price: 22.49}
            - {sku: SCREW-M4, quantity: 150, price: 0.0335}
        fields:
          customerHash: 6a6c26195c3682faa816966af789717c3bfa834eee6c599d667d2b3429c27cfd
          currency: EUR
          shipping: 4.95
          goods: 50.01
        message_id: 38afac99-ac2a-51b5-a85a-f0d2b481ffa2
      - record: {<<: *order, shipping: {country: Germany, cents: 495}}
        error: country

order_line:
  any_version:
    each: "{{lines}}"
    fields:
      orderId: "{{../id}}"
      position: "{{add @index 1}}"
      sku: "{{sku}}"
      quantity: {$value: "{{quantity}}", $min: 1}
      total: "{{round (mul quantity price) 2}}"
    tests:
      - name: half a cent is rounded up
        record: *order
        items:
          - fields: {orderId: A-1001, position: 1, total: 44.98}
          - fields: {orderId: A-1001, position: 2, total: 5.03}
      - record: {<<: *order, lines: [{sku: TEA-250, quantity: 0, price: 22.49}]}
        error: at least 1
      - record: {<<: *order, lines: []}
        skip: true

payment:
  any_version:
    fields:
      orderId: "{{order_id}}"
      status: {$match: "{{type}}", $cases: {payment_captured: CAPTURED, payment_failed: FAILED}}
      amount: "{{div amount_cents 100}}"
      currency: "{{upper currency}}"
      settledAt: "{{time created unit='s'}}"
    tests:
      - record:
          type: payment_captured
          payment_id: pay_7Hq2
          order_id: A-1001
          amount_cents: 5496
          currency: eur
          created: 1772443020
        fields: {status: CAPTURED, amount: 54.96, settledAt: "2026-03-02T09:17:00Z"}
