# RabbitMQ with a schema registry. Use it with --config config/rabbitmq.yml.
# The defaults fit compose.yml. Lines that are commented out show defaults, or else examples.
enabled: true # false skips every publish, and says so
state_dir: .avropub # the outbox, dead letters, checkpoints and schema cache; keep it on a disk that lasts
pipelines_dir: pipelines

input:
  timezone: UTC # for times that name no zone
  # date_order: dmy # or mdy; needed when no date in a file shows which
  # decimal_mark: point # or comma; likewise
  # null_values: ["NULL", '\N']
  # encoding: windows-1252

amqp:
  broker:
    host: ${RABBITMQ_HOST:-localhost}
    username: ${RABBITMQ_USER:-guest}
    password: ${RABBITMQ_PASSWORD:-guest}
    vhost: /
    # port: 5672
    # In place of host, one URL or a list to fail over:
    # url: [amqps://rabbit-1.example.org/lab, amqps://rabbit-2.example.org/lab]
    # tls: true # the broker's certificate is always verified
    # ca_certificate: certs/ca.pem # a private CA, trusted in place of the system's
    # client_certificate: certs/client.pem
    # client_key: certs/client.key
    exchange: traction

  schemas:
    registry_url: ${SCHEMA_REGISTRY_URL:-http://localhost:8081} # or a list, to fail over
    # username: ${REGISTRY_USER} # with password, or else token
    # password: ${REGISTRY_PASSWORD}
    # token: ${REGISTRY_TOKEN}
    # headers: {target-sr-cluster: lsrc-123} # sent with each call
    # ca_certificate, client_certificate and client_key work as they do for the broker.
    directory: ../schemas # for `check`, `test` and the `schema` commands
    subjects:
      volume_tracking:
        subject: create-aliquot-in-mlwh
        version: 2 # or latest
        framing: confluent # Traction's consumers need single-object
        pipeline: volumes
        # routing_key: "volumes.{{lower source_type}}"
        # priority: normal
        # headers: {lab: long-read}

  queues: # what `avropub setup` declares; publishing declares nothing
    volume-tracking:
      type: quorum # or classic, or stream
      # arguments: {x-max-length: 1000000, x-overflow: reject-publish}
      bind:
        headers:
          subject: create-aliquot-in-mlwh

# producer: {send_retries: 5, max_in_flight: 2000, wait: 30s, rate: null, max_outbox_mib: 10240}
# consumer: {max_in_flight: 1, retries: 3, late_ack: true}
# circuit_breaker: {failure_threshold: 3, recovery_timeout: 5s, success_threshold: 2}
