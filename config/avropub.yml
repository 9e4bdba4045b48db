# Works with no server: messages go to the local bus, and schemas come from ../schemas.
# rabbitmq.yml shows the settings for RabbitMQ and a schema registry. Paths are relative to this file.
enabled: true
state_dir: .avropub
pipelines_dir: pipelines

input:
  timezone: UTC # for times that name no zone; the lab's databases are in UTC

amqp:
  broker:
    url: "local:"
    exchange: traction
  schemas:
    directory: ../schemas
    subjects:
      volume_tracking:
        subject: create-aliquot-in-mlwh
        version: 2
        pipeline: volumes
  queues:
    volume-tracking:
      bind:
        headers:
          subject: create-aliquot-in-mlwh
