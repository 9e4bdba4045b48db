"""A worker written by hand on pika and fastavro. It does what `handler.py` does under `avropub work`.

Usage: pika_worker.py SCHEMA PORT QUEUE COUNT check|copy ACK_EVERY

`check` only looks at each aliquot. `copy` also publishes it, and waits for the confirm before it acknowledges.
"""

import io
import json
import sys
from pathlib import Path

import fastavro
import pika

FRAME_BYTES = 5


def main(schema_path: str, port: str, queue: str, count: str, job: str, ack_every: str) -> None:
    schema = fastavro.parse_schema(json.loads(Path(schema_path).read_text()))
    total, batch = int(count), int(ack_every)
    with pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", int(port))) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.basic_qos(prefetch_count=1000)
        for seen, (method, properties, body) in enumerate(channel.consume(queue), start=1):
            assert method and method.delivery_tag and body
            aliquot = fastavro.schemaless_reader(io.BytesIO(body[FRAME_BYTES:]), schema, None)
            if not isinstance(aliquot, dict) or aliquot["volume"] < 0:
                raise SystemExit("the volume is negative")
            if job == "copy":
                output = io.BytesIO()
                output.write(body[:FRAME_BYTES])
                fastavro.schemaless_writer(output, schema, aliquot)
                channel.basic_publish("", "copies", output.getvalue(), properties, mandatory=True)
            if seen % batch == 0 or seen == total:
                channel.basic_ack(method.delivery_tag, multiple=batch > 1)
            if seen == total:
                break


if __name__ == "__main__":
    main(*sys.argv[1:])
