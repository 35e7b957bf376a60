package main

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// kafka drives Apache Kafka through franz-go. A queue is a partition. The client batches by
// itself, and keeps its defaults of idempotence and acks from all replicas.
type kafka struct {
	options
	events
	names     []string
	producers []*kgo.Client
	consumer  *kgo.Client
	records   sync.Pool
	promise   func(*kgo.Record, error)
}

func (k *kafka) window(o options) int { return 10_000 * o.connections }

// linger is the Java client's default where the rate is measured, and none where the latency is.
func (k *kafka) linger() time.Duration {
	if k.rate > 0 {
		return 0
	}
	return 5 * time.Millisecond
}

func (k *kafka) open(o options, e events) error {
	k.options, k.events, k.names = o, e, topicNames(o)
	k.records.New = func() any { return &kgo.Record{Value: make([]byte, o.size)} }
	k.promise = func(record *kgo.Record, err error) {
		e.answered(dueOf(record.Value), err)
		k.records.Put(record)
	}
	for range o.connections {
		producer, err := kgo.NewClient(
			kgo.SeedBrokers(o.server),
			kgo.RecordPartitioner(kgo.ManualPartitioner()),
			kgo.ProducerLinger(k.linger()),
			kgo.ProducerBatchCompression(kgo.NoCompression()),
			kgo.UnknownTopicRetries(-1), // Thousands of new partitions take a while to appear.
			kgo.MetadataMinAge(100*time.Millisecond),
			kgo.DisableClientMetrics(),
		)
		if err != nil {
			return err
		}
		k.producers = append(k.producers, producer)
	}
	ctx, cancel := context.WithTimeout(context.Background(), adminLimit)
	defer cancel()
	for _, name := range k.names {
		if err := k.createTopic(ctx, name); err != nil {
			return err
		}
	}
	// The first finds out when the partitions are ready, so that the others need not try again.
	failures := make([]error, len(k.producers))
	failures[0] = k.awaitPartitions(ctx, k.producers[0])
	var others sync.WaitGroup
	for index, producer := range k.producers[1:] {
		others.Go(func() { failures[index+1] = k.awaitPartitions(ctx, producer) })
	}
	others.Wait()
	return cmp.Or(failures...)
}

func (k *kafka) createTopic(ctx context.Context, name string) error {
	topic := kmsg.NewCreateTopicsRequestTopic()
	topic.Topic, topic.NumPartitions, topic.ReplicationFactor = name, int32(k.queues), int16(k.replicas)
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = append(request.Topics, topic)
	response, err := request.RequestWith(ctx, k.producers[0])
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(response.Topics[0].ErrorCode)
}

// awaitPartitions sends an empty record to each, so that connecting and opening files is not measured.
func (k *kafka) awaitPartitions(ctx context.Context, producer *kgo.Client) error {
	var records []*kgo.Record
	for _, name := range k.names {
		for partition := range int32(k.queues) {
			records = append(records, &kgo.Record{Topic: name, Partition: partition})
		}
	}
	return producer.ProduceSync(ctx, records...).FirstErr()
}

func (k *kafka) consume() (err error) {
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
		unseen := k.topics * k.queues * k.connections
		for {
			fetches := k.consumer.PollFetches(context.Background())
			if fetches.IsClientClosed() {
				return
			}
			fetches.EachRecord(func(record *kgo.Record) {
				if len(record.Value) > 0 {
					k.delivered(record.Value)
				} else if unseen--; unseen == 0 {
					close(attached)
				}
			})
		}
	}()
	select {
	case <-attached:
		return nil
	case <-time.After(adminLimit):
		return errors.New("some partitions delivered nothing")
	}
}

func (k *kafka) send(producer, queue int, body []byte) {
	record := k.records.Get().(*kgo.Record)
	copy(record.Value, body)
	*record = kgo.Record{
		Topic: k.names[queue/k.queues], Partition: int32(queue % k.queues), Value: record.Value,
	}
	k.producers[producer].Produce(context.Background(), record, k.promise)
}

func (k *kafka) close() error {
	if k.consumer != nil {
		k.consumer.Close()
	}
	request := kmsg.NewPtrDeleteTopicsRequest()
	for _, name := range k.names {
		request.Topics = append(request.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	ctx, cancel := context.WithTimeout(context.Background(), adminLimit)
	defer cancel()
	_, err := request.RequestWith(ctx, k.producers[0])
	return err
}
