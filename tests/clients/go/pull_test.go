package clients

import (
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

func TestPullReturnsTheRangeThatWasAskedFor(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, 1)
	sent := fill(t, topic, "m", 10)
	stored(t, topic, 10)

	result, err := newPuller(t, unique("group"), topic).PullFrom(ctx, queue(topic, 0), 3, 4)

	check(t, err)
	equal(t, primitive.PullFound, result.Status)
	equal(t, sent[3:7], bodies(result.GetMessageExts()))
	equal(t, []int64{7, 0, 10}, []int64{result.NextBeginOffset, result.MinOffset, result.MaxOffset})
}

func TestPullPastTheEndOfANewQueueIsSentToItsStart(t *testing.T) {
	ringmqOnly(t, "RocketMQ sends it to the end, and so skips the queue's messages")
	t.Parallel()
	topic := newTopic(t, 1)
	fill(t, topic, "m", 2)
	stored(t, topic, 2)

	result, err := newPuller(t, unique("group"), topic).PullFrom(ctx, queue(topic, 0), 50, 4)

	check(t, err)
	equal(t, primitive.PullOffsetIllegal, result.Status)
	equal(t, 0, result.NextBeginOffset)
}
