package clients

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

var everything = tags("*")

func tags(expression string) consumer.MessageSelector {
	return consumer.MessageSelector{Type: consumer.TAG, Expression: expression}
}

func consumerOptions(group string, extra ...consumer.Option) []consumer.Option {
	return append([]consumer.Option{
		consumer.WithNsResolver(nameServer()),
		consumer.WithInstance(unique("client")),
		consumer.WithGroupName(group),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
	}, extra...)
}

type listener = func(context.Context, ...*primitive.MessageExt) (consumer.ConsumeResult, error)

func startPushConsumer(t *testing.T, topic string, selector consumer.MessageSelector, handle listener,
	options []consumer.Option) rocketmq.PushConsumer {
	t.Helper()
	client, err := rocketmq.NewPushConsumer(options...)
	check(t, err)
	check(t, client.Subscribe(topic, selector, handle))
	check(t, client.Start())
	t.Cleanup(func() { check(t, client.Shutdown()) })
	return client
}

// An inbox records all that a push consumer receives.
type inbox struct {
	client   rocketmq.PushConsumer
	lock     sync.Mutex
	received []*primitive.MessageExt
}

func listen(t *testing.T, group, topic string, selector consumer.MessageSelector, options ...consumer.Option) *inbox {
	t.Helper()
	box := &inbox{}
	box.client = startPushConsumer(t, topic, selector, box.accept, consumerOptions(group, options...))
	return box
}

func (box *inbox) accept(_ context.Context, batch ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
	box.lock.Lock()
	defer box.lock.Unlock()
	box.received = append(box.received, batch...)
	return consumer.ConsumeSuccess, nil
}

func (box *inbox) messages() []*primitive.MessageExt {
	box.lock.Lock()
	defer box.lock.Unlock()
	return slices.Clone(box.received)
}

// expect waits for exactly these bodies, in any order.
func (box *inbox) expect(t *testing.T, want ...string) {
	t.Helper()
	awaitEqual(t, sorted(want), func() []string { return sorted(bodies(box.messages())) })
}

func newPuller(t *testing.T, group, topic string) rocketmq.PullConsumer {
	t.Helper()
	client, err := rocketmq.NewPullConsumer(consumerOptions(group)...)
	check(t, err)
	check(t, client.Subscribe(topic, everything))
	check(t, client.Start())
	t.Cleanup(func() { check(t, client.Shutdown()) })
	return client
}

// stored waits for exactly this many messages in the topic, and returns them by queue offset.
func stored(t *testing.T, topic string, count int) []*primitive.MessageExt {
	t.Helper()
	box := listen(t, unique("reader"), topic, everything)
	awaitEqual(t, count, func() int { return len(box.messages()) })
	read := box.messages()
	slices.SortFunc(read, func(a, b *primitive.MessageExt) int { return int(a.QueueOffset - b.QueueOffset) })
	return read
}

func bodies(messages []*primitive.MessageExt) []string {
	var texts []string
	for _, each := range messages {
		texts = append(texts, string(each.Body))
	}
	return texts
}

func sorted(lists ...[]string) []string {
	return slices.Sorted(slices.Values(slices.Concat(lists...)))
}

// consumeAndCommit reads a topic of one queue to its end, and waits until the broker has the offset.
func consumeAndCommit(t *testing.T, group, topic string, want []string) {
	t.Helper()
	box := listen(t, group, topic, everything)
	box.expect(t, want...)
	awaitEqual(t, strconv.Itoa(len(want)), func() string { return committedOffset(t, group, topic) })
	check(t, box.client.Shutdown())
}
