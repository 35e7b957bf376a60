package clients

import (
	"slices"
	"testing"
)

func TestRecoveryKeepsTopicsMessagesAndOffsets(t *testing.T) {
	topic, group := newTopic(t, 1), unique("group")
	consumed := fill(t, topic, "consumed", 5)
	consumeAndCommit(t, group, topic, consumed)
	waiting := fill(t, topic, "waiting", 5)

	killAndRestart(t)

	client := newAdmin(t)
	awaitEqual(t, 1, func() int { return writableQueues(client, topic) })
	equal(t, slices.Concat(consumed, waiting), bodies(stored(t, topic, 10)))
	listen(t, group, topic, everything).expect(t, waiting...)
	equal(t, 10, send(t, newProducer(t), message(topic, "next")).QueueOffset)
}
