#!/usr/bin/env python3
"""Produces or consumes JSON lines with Pulsar's official Python client. README.md has the format."""

import argparse
import base64
import itertools
import json
import os
import queue
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import pulsar

Json = dict[str, Any]

CODECS = {
    "none": pulsar.CompressionType.NONE,
    "lz4": pulsar.CompressionType.LZ4,
    "zlib": pulsar.CompressionType.ZLib,
    "zstd": pulsar.CompressionType.ZSTD,
    "snappy": pulsar.CompressionType.SNAPPY,
}
TYPES = {
    "exclusive": pulsar.ConsumerType.Exclusive,
    "shared": pulsar.ConsumerType.Shared,
    "failover": pulsar.ConsumerType.Failover,
    "key-shared": pulsar.ConsumerType.KeyShared,
}


def payload_of(record: Json) -> bytes | None:
    if "value_base64" in record:
        return base64.b64decode(record["value_base64"])
    return None if record["value"] is None else str(record["value"]).encode()


def produce(client: Any, args: argparse.Namespace) -> Iterator[Json]:
    producer = client.create_producer(
        args.topic,
        compression_type=CODECS[args.compression],
        batching_enabled=args.batching != "off" and not args.chunking,
        batching_type=pulsar.BatchingType.KeyBased if args.batching == "by-key" else pulsar.BatchingType.Default,
        batching_max_publish_delay_ms=100,
        chunking_enabled=args.chunking,
        block_if_queue_full=True,
        send_timeout_millis=120_000,
    )
    outcomes: queue.Queue[tuple[int, Any, int]] = queue.Queue()

    def settle(index: int, result: Any, message_id: Any) -> None:
        outcomes.put((index, result, message_id.partition()))

    records = [json.loads(line) for line in sys.stdin]
    for index, record in enumerate(records):
        producer.send_async(
            payload_of(record),
            partial(settle, index),
            partition_key=record.get("key"),
            ordering_key=record.get("ordering_key"),
            properties=record.get("properties"),
            event_timestamp=record.get("event_time"),
        )
    producer.flush()
    for index, result, partition in sorted(outcomes.get() for _ in records):
        if result != pulsar.Result.Ok:
            sys.exit(f"line {index + 1} was not stored: {result}")
        yield {"partition": partition}
    producer.close()


def describe(message: Any) -> Json:
    record = {
        "topic": message.topic_name(),
        "partition": message.message_id().partition(),
        "key": message.partition_key() or None,
        "ordering_key": message.ordering_key() or None,
        "properties": message.properties(),
        "event_time": message.event_timestamp() or None,
        "publish_time": message.publish_timestamp(),
        "producer": message.producer_name(),
        "redeliveries": message.redelivery_count(),
    }
    try:
        return record | {"value": message.data().decode()}
    except UnicodeDecodeError:
        return record | {"value_base64": base64.b64encode(message.data()).decode()}


def consume(client: Any, args: argparse.Namespace) -> Iterator[Json]:
    consumer = client.subscribe(
        args.topic, args.subscription, consumer_type=TYPES[args.type], initial_position=pulsar.InitialPosition.Earliest
    )
    for _ in itertools.islice(itertools.count(), args.count):
        try:
            message = consumer.receive(round(args.idle_exit * 1000))
        except pulsar.Timeout:
            break
        yield describe(message)
        if not args.no_ack:
            consumer.acknowledge(message)
    consumer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["produce", "consume"])
    parser.add_argument("url")
    parser.add_argument("topic")
    parser.add_argument("--compression", choices=CODECS, default="none")
    parser.add_argument("--batching", choices=["mixed", "by-key", "off"], default="mixed")
    parser.add_argument("--chunking", action="store_true")
    parser.add_argument("--subscription", default="official")
    parser.add_argument("--type", choices=TYPES, default="exclusive")
    parser.add_argument("--count", type=int)
    parser.add_argument("--idle-exit", type=float, default=60)
    parser.add_argument("--no-ack", action="store_true")
    args = parser.parse_args()

    # The client's native library logs to standard output, so the records get a descriptor of their own.
    with os.fdopen(os.dup(1), "w") as output:
        os.dup2(2, 1)
        client = pulsar.Client(args.url, logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Warn))
        for record in (produce if args.mode == "produce" else consume)(client, args):
            print(json.dumps(record), file=output)
        client.close()


if __name__ == "__main__":
    main()
