"""Other people's clients: pika, fastavro and Confluent's serializer.

peer.py read PORT QUEUE SCHEMA           prints the queue's messages as JSON Lines
peer.py write PORT QUEUE SCHEMA REGISTRY sends version 2 aliquots, numbered 0 to 4, each in another way
"""

import io
import json
import sys
from datetime import UTC, datetime
from pathlib import Path

import fastavro
import pika
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import SerializationContext
from fastavro.schema import fingerprint, to_parsing_canonical_form

SUBJECT = "create-aliquot-in-mlwh"
verb, port, queue, schema_path, *rest = sys.argv[1:]
schema = json.loads(Path(schema_path).read_text())
single_object = b"\xc3\x01" + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))
channel = pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", int(port))).channel()


def read():
    channel.basic_qos(prefetch_count=100)
    offset = {"x-stream-offset": "first"} if rest == ["stream"] else None
    for method, properties, body in channel.consume(queue, inactivity_timeout=2, arguments=offset):
        if method is None:
            return
        frame = single_object if body.startswith(single_object) else body[:5]
        value = fastavro.schemaless_reader(io.BytesIO(body[len(frame) :]), schema)
        kept = {name: item for name, item in vars(properties).items() if item is not None}
        print(
            json.dumps({"frame": frame.hex(), "routing_key": method.routing_key, "value": value, **kept}, default=str)
        )
        channel.basic_ack(method.delivery_tag)


def aliquot(number):
    time = datetime(2026, 8, 25, 12, 29, 30, 125000, UTC)
    uuid = "00000000-0000-4000-8000-000000000001"
    texts = dict.fromkeys(["limsId", "sourceBarcode", "sampleName", "usedByBarcode"], "Müller")
    kinds = {"aliquotType": "derived", "sourceType": "pool", "usedByType": "run"}
    numbers = {"volume": 17.6, "concentration": None, "insertSize": number}
    return (
        {"messageUuid": uuid, "aliquotUuid": uuid, "messageCreateDateUtc": time, "recordedAt": time}
        | texts
        | kinds
        | numbers
    )


def datum(number):
    out = io.BytesIO()
    fastavro.schemaless_writer(out, schema, aliquot(number))
    return out.getvalue()


def write():
    settings = {"auto.register.schemas": False, "use.latest.version": True, "subject.name.strategy": lambda *_: SUBJECT}
    confluent = AvroSerializer(SchemaRegistryClient({"url": rest[0]}), json.dumps(schema), conf=settings)
    channel.confirm_delivery()
    for body, headers in [
        (single_object + datum(0), {"subject": SUBJECT, "version": "2", "encoder_type": "binary"}),
        (b"\0\0\0\0\x0f" + datum(1), {"subject": SUBJECT, "version": 2, "nested": {"list": [1, None]}}),
        (confluent(aliquot(2), SerializationContext("volumes", "value")), None),
        (single_object + datum(3), None),
    ]:
        channel.basic_publish("", queue, body, pika.BasicProperties(headers=headers))
    # AMQP's names and ids are bytes, and some producers put what is not UTF-8 there.
    headers = {b"n\xe4me": "plain", "table": {b"\xff": 1}, "subject": SUBJECT, "version": 2}
    binary = pika.BasicProperties(message_id=b"id\xff", correlation_id=b"\xfe", app_id=b"\xfd", headers=headers)
    channel.basic_publish("", queue, single_object + datum(4), binary)


{"read": read, "write": write}[verb]()
channel.connection.close()
