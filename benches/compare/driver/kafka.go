package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const kafkaAdminLimit = time.Minute

// kafka drives Apache Kafka through franz-go. A queue is a partition. The client batches by
// itself, with no linger, and keeps its defaults of idempotence and acks from all replicas.
type kafka struct {
	options
	names              []string
	producer, consumer *kgo.Client
	records            sync.Pool
	promise            func(*kgo.Record, error)
}

func (k *kafka) window() int { return 10_000 }

func (k *kafka) open(o options, answered func(time.Duration, error)) (err error) {
	k.options, k.names = o, topicNames(o)
	k.records.New = func() any { return &kgo.Record{Value: make([]byte, o.size)} }
	k.promise = func(record *kgo.Record, err error) {
		answered(dueOf(record.Value), err)
		k.records.Put(record)
	}
	k.producer, err = kgo.NewClient(
		kgo.SeedBrokers(o.server),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.UnknownTopicRetries(-1), // Thousands of new partitions take a while to appear.
		kgo.MetadataMinAge(100*time.Millisecond),
		kgo.DisableClientMetrics(),
	)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), kafkaAdminLimit)
	defer cancel()
	for _, name := range k.names {
		if err := k.createTopic(ctx, name); err != nil {
			return err
		}
	}
	return k.awaitPartitions(ctx)
}

func (k *kafka) createTopic(ctx context.Context, name string) error {
	topic := kmsg.NewCreateTopicsRequestTopic()
	topic.Topic, topic.NumPartitions, topic.ReplicationFactor = name, int32(k.queues), 1
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = append(request.Topics, topic)
	response, err := request.RequestWith(ctx, k.producer)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(response.Topics[0].ErrorCode)
}

// awaitPartitions sends an empty record to each, so that opening their files is not measured.
func (k *kafka) awaitPartitions(ctx context.Context) error {
	var records []*kgo.Record
	for _, name := range k.names {
		for partition := range int32(k.queues) {
			records = append(records, &kgo.Record{Topic: name, Partition: partition})
		}
	}
	return k.producer.ProduceSync(ctx, records...).FirstErr()
}

func (k *kafka) consume(delivered func([]byte)) (err error) {
	k.consumer, err = kgo.NewClient(
		kgo.SeedBrokers(k.server),
		kgo.ConsumeTopics(k.names...),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.DisableClientMetrics(),
	)
	if err != nil {
		return err
	}
	attached := make(chan struct{})
	go func() {
		unseen := k.topics * k.queues
		for {
			fetches := k.consumer.PollFetches(context.Background())
			if fetches.IsClientClosed() {
				return
			}
			fetches.EachRecord(func(record *kgo.Record) {
				if len(record.Value) > 0 {
					delivered(record.Value)
				} else if unseen--; unseen == 0 {
					close(attached)
				}
			})
		}
	}()
	select {
	case <-attached:
		return nil
	case <-time.After(kafkaAdminLimit):
		return errors.New("some partitions delivered nothing")
	}
}

func (k *kafka) send(queue int, body []byte) {
	record := k.records.Get().(*kgo.Record)
	copy(record.Value, body)
	*record = kgo.Record{
		Topic: k.names[queue/k.queues], Partition: int32(queue % k.queues), Value: record.Value,
	}
	k.producer.Produce(context.Background(), record, k.promise)
}

func (k *kafka) close() error {
	if k.consumer != nil {
		k.consumer.Close()
	}
	defer k.producer.Close()
	request := kmsg.NewPtrDeleteTopicsRequest()
	for _, name := range k.names {
		request.Topics = append(request.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	ctx, cancel := context.WithTimeout(context.Background(), kafkaAdminLimit)
	defer cancel()
	_, err := request.RequestWith(ctx, k.producer)
	return err
}
