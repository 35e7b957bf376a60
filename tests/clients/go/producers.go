package clients

import (
	"fmt"
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

func producerOptions(extra ...producer.Option) []producer.Option {
	return append([]producer.Option{
		producer.WithNsResolver(nameServer()),
		producer.WithInstanceName(unique("client")),
		producer.WithGroupName(unique("producers")),
		producer.WithSendMsgTimeout(patience),
		// A retry would hide a failure, and could store a message twice.
		producer.WithRetry(0),
	}, extra...)
}

// newProducer takes a topic's queues in turn.
func newProducer(t *testing.T, options ...producer.Option) rocketmq.Producer {
	t.Helper()
	client, err := rocketmq.NewProducer(producerOptions(options...)...)
	check(t, err)
	check(t, client.Start())
	t.Cleanup(func() { check(t, client.Shutdown()) })
	return client
}

func message(topic, body string) *primitive.Message {
	return primitive.NewMessage(topic, []byte(body))
}

func send(t *testing.T, client rocketmq.Producer, batch ...*primitive.Message) *primitive.SendResult {
	t.Helper()
	result, err := client.SendSync(ctx, batch...)
	check(t, err)
	equal(t, primitive.SendOK, result.Status)
	return result
}

// fill sends distinct bodies, and returns them in the order sent, which is sorted.
func fill(t *testing.T, topic, prefix string, count int) []string {
	t.Helper()
	client := newProducer(t)
	var sent []string
	for i := range count {
		sent = append(sent, fmt.Sprintf("%s-%04d", prefix, i))
		send(t, client, message(topic, sent[i]))
	}
	return sent
}

// fillTagged sends one message per tag, with the tag as its body.
func fillTagged(t *testing.T, topic string, tags ...string) {
	t.Helper()
	client := newProducer(t)
	for _, tag := range tags {
		send(t, client, message(topic, tag).WithTag(tag))
	}
}
