# RabbitMQ and Redpanda's schema registry on loopback, for config/rabbitmq.yml: docker compose up --wait
services:
  rabbitmq:
    image: rabbitmq:4-management
    command: sh -c "rabbitmq-plugins enable --offline rabbitmq_stream && exec docker-entrypoint.sh rabbitmq-server"
    environment:
      RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS: -rabbitmq_stream advertised_host "localhost"
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:5552:5552", "127.0.0.1:15672:15672"]
    healthcheck:
      test: gosu rabbitmq rabbitmq-diagnostics -q check_port_connectivity
      interval: 3s
      retries: 30
  redpanda:
    image: redpandadata/redpanda:v24.3.1
    command: redpanda start --mode dev-container --smp 1 --schema-registry-addr 0.0.0.0:8081
    ports: ["127.0.0.1:8081:8081"]
    healthcheck:
      test: curl -fs http://localhost:8081/subjects
      interval: 3s
      retries: 30
