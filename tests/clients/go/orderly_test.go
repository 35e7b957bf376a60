package clients

import (
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
)

func TestOrderlyConsumersReadAQueueInOrder(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, 1)
	sent := fill(t, topic, "m", 100)

	box := listen(t, unique("group"), topic, everything, consumer.WithConsumerOrder(true))

	awaitEqual(t, sent, func() []string { return bodies(box.messages()) })
}
