// Produces or consumes JSON lines with Pulsar's official Go client. ../README.md has the format.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"log"
	"os"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/apache/pulsar-client-go/pulsar"
	pulsarlog "github.com/apache/pulsar-client-go/pulsar/log"
)

var (
	compression  = flag.String("compression", "none", "none, lz4, zlib, zstd or snappy")
	batching     = flag.String("batching", "mixed", "mixed, by-key or off")
	chunking     = flag.Bool("chunking", false, "split large messages")
	subscription = flag.String("subscription", "official", "the subscription's name")
	kind         = flag.String("type", "exclusive", "exclusive, shared, failover or key-shared")
	count        = flag.Int("count", -1, "stop after this many messages")
	idleExit     = flag.Float64("idle-exit", 60, "stop after this many seconds without a message")
	noAck        = flag.Bool("no-ack", false, "leave the messages unacknowledged")

	output = json.NewEncoder(os.Stdout)
)

type record struct {
	Value       *string           `json:"value"`
	ValueBase64 []byte            `json:"value_base64"`
	Key         string            `json:"key"`
	OrderingKey string            `json:"ordering_key"`
	Properties  map[string]string `json:"properties"`
	EventTime   int64             `json:"event_time"`
}

func main() {
	if len(os.Args) < 4 {
		log.Fatal("usage: go-client produce|consume URL TOPIC [option]...")
	}
	check(flag.CommandLine.Parse(os.Args[4:]))
	run := choose(os.Args[1], map[string]func(pulsar.Client, string){"produce": produce, "consume": consume})
	client, err := pulsar.NewClient(pulsar.ClientOptions{URL: os.Args[2], Logger: pulsarlog.DefaultNopLogger()})
	check(err)
	run(client, os.Args[3])
	client.Close()
}

func produce(client pulsar.Client, topic string) {
	producer, err := client.CreateProducer(pulsar.ProducerOptions{
		Topic: topic,
		CompressionType: choose(*compression, map[string]pulsar.CompressionType{
			"none": pulsar.NoCompression, "lz4": pulsar.LZ4, "zlib": pulsar.ZLib, "zstd": pulsar.ZSTD,
			"snappy": pulsar.SNAPPY,
		}),
		BatcherBuilderType: choose(*batching, map[string]pulsar.BatcherBuilderType{
			"mixed": pulsar.DefaultBatchBuilder, "by-key": pulsar.KeyBasedBatchBuilder, "off": pulsar.DefaultBatchBuilder,
		}),
		DisableBatching:         *batching == "off" || *chunking,
		BatchingMaxPublishDelay: 100 * time.Millisecond,
		EnableChunking:          *chunking,
		SendTimeout:             2 * time.Minute,
	})
	check(err)

	messages := readMessages()
	partitions := make([]int32, len(messages))
	var pending sync.WaitGroup
	for index, message := range messages {
		pending.Add(1)
		producer.SendAsync(context.Background(), message, func(id pulsar.MessageID, _ *pulsar.ProducerMessage, err error) {
			check(err)
			partitions[index] = id.PartitionIdx()
			pending.Done()
		})
	}
	pending.Wait()
	producer.Close()
	for _, partition := range partitions {
		check(output.Encode(map[string]any{"partition": partition}))
	}
}

func readMessages() (messages []*pulsar.ProducerMessage) {
	for input := json.NewDecoder(os.Stdin); ; {
		var line record
		err := input.Decode(&line)
		if errors.Is(err, io.EOF) {
			return messages
		}
		check(err)
		message := &pulsar.ProducerMessage{
			Payload: line.ValueBase64, Key: line.Key, OrderingKey: line.OrderingKey, Properties: line.Properties,
		}
		if line.Value != nil {
			message.Payload = []byte(*line.Value)
		}
		if line.EventTime != 0 {
			message.EventTime = time.UnixMilli(line.EventTime)
		}
		messages = append(messages, message)
	}
}

func consume(client pulsar.Client, topic string) {
	consumer, err := client.Subscribe(pulsar.ConsumerOptions{
		Topic:            topic,
		SubscriptionName: *subscription,
		Type: choose(*kind, map[string]pulsar.SubscriptionType{
			"exclusive": pulsar.Exclusive, "shared": pulsar.Shared, "failover": pulsar.Failover,
			"key-shared": pulsar.KeyShared,
		}),
		SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest,
	})
	check(err)
	defer consumer.Close()
	for received := 0; received != *count; received++ {
		select {
		case message := <-consumer.Chan():
			check(output.Encode(describe(message)))
			if !*noAck {
				check(consumer.Ack(message.Message))
			}
		case <-time.After(time.Duration(*idleExit * float64(time.Second))):
			return
		}
	}
}

func describe(message pulsar.Message) map[string]any {
	line := map[string]any{
		"topic":        message.Topic(),
		"partition":    message.ID().PartitionIdx(),
		"key":          orNull(message.Key()),
		"ordering_key": orNull(message.OrderingKey()),
		"properties":   message.Properties(),
		"event_time":   orNull(max(message.EventTime().UnixMilli(), 0)),
		"publish_time": message.PublishTime().UnixMilli(),
		"producer":     message.ProducerName(),
		"redeliveries": message.RedeliveryCount(),
	}
	if payload := message.Payload(); utf8.Valid(payload) {
		line["value"] = string(payload)
	} else {
		line["value_base64"] = payload
	}
	return line
}

func orNull[T comparable](value T) any {
	var zero T
	if value == zero {
		return nil
	}
	return value
}

func choose[T any](name string, choices map[string]T) T {
	choice, known := choices[name]
	if !known {
		log.Fatalf("unknown choice %q", name)
	}
	return choice
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
