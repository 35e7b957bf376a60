package clients

import (
	"testing"
)

func TestAutoCreateOffLeavesAnUnknownTopicUnknown(t *testing.T) {
	t.Parallel()
	topic := unique("absent")

	_, err := newProducer(t).SendSync(ctx, message(topic, "lost"))

	failsWith(t, "route info not found", err)
	equal(t, 0, writableQueues(newAdmin(t), topic))
}

func TestAutoCreateOffTakesSendsToACreatedTopic(t *testing.T) {
	t.Parallel()
	equal(t, 0, send(t, newProducer(t), message(newTopic(t, 1), "kept")).QueueOffset)
}
