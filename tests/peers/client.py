"""The tests' own view of a broker, through pika.

Each line of standard input is a request, {"port", "method", "arguments"}, and each gets one line in reply: {"result"}
or {"error"}. A method is one of those in METHODS, or any method of a pika channel. Values that JSON lacks are written
{"$bytes": base64}, {"$decimal": text} and {"$time": seconds}.
"""

import base64
import contextlib
import itertools
import json
import os
import sys
import warnings
from datetime import UTC, datetime
from decimal import Decimal

import pika

warnings.simplefilter("ignore", DeprecationWarning)

END_OF_STREAM = b"end of the stream "


def from_json(table):
    match table:
        case {"$bytes": text}:
            return base64.b64decode(text)
        case {"$decimal": text}:
            return Decimal(text)
        case {"$time": seconds}:
            return datetime.fromtimestamp(seconds, UTC)
    return table


def to_json(value):
    match value:
        case bytes():
            return {"$bytes": base64.b64encode(value).decode()}
        case Decimal():
            return {"$decimal": str(value)}
        case datetime():
            return {"$time": int(value.replace(tzinfo=UTC).timestamp())}
    raise TypeError(repr(value))


def delivery(method, properties, body):
    given = {name: value for name, value in vars(properties).items() if value is not None}
    return {"routing_key": method.routing_key, "properties": given, "body": body}


def publish(channel, exchange, routing_key, body, properties):
    """Returns once the broker has confirmed the message."""
    channel.confirm_delivery()
    channel.basic_publish(exchange, routing_key, body, pika.BasicProperties(**properties), mandatory=True)


def drain(channel, queue):
    """Takes the messages that the queue holds now."""
    count = channel.queue_declare(queue, passive=True).method.message_count
    taken = list(itertools.islice(channel.consume(queue), count))
    if taken:
        channel.basic_ack(taken[-1][0].delivery_tag, multiple=True)
    return [delivery(*message) for message in taken]


def read_stream(channel, queue):
    """A stream has no end, so this adds a message that marks one."""
    end = END_OF_STREAM + os.urandom(8)
    publish(channel, "", queue, end, {})
    channel.basic_qos(prefetch_count=1000)
    found = []
    for method, properties, body in channel.consume(queue, arguments={"x-stream-offset": "first"}):
        if body == end:
            return found
        if method.delivery_tag % 250 == 0:
            channel.basic_ack(method.delivery_tag, multiple=True)
        if not body.startswith(END_OF_STREAM):
            found.append(delivery(method, properties, body))
    raise EOFError("the broker cancelled the subscription")


def take_and_give_back(channel, queue):
    """Returns whether there was a message. Closing the connection gives it back."""
    method, _, _ = channel.basic_get(queue)
    return method is not None


METHODS = {method.__name__: method for method in [publish, drain, read_stream, take_and_give_back]}


def answer(port, method, arguments):
    connection = pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", port))
    try:
        channel = connection.channel()
        if method in METHODS:
            return METHODS[method](channel, **arguments)
        reply = getattr(channel, method)(**arguments)
        return reply and vars(reply.method)
    finally:
        # On closing, pika rejects the messages that it has prefetched, and a stream on RabbitMQ 3 hangs up over that.
        with contextlib.suppress(pika.exceptions.AMQPError):
            connection.close()


for line in sys.stdin:
    try:
        reply = {"result": answer(**json.loads(line, object_hook=from_json))}
    except (pika.exceptions.AMQPError, OSError, EOFError) as error:
        reply = {"error": repr(error)}
    print(json.dumps(reply, default=to_json), flush=True)
