package clients

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// recordShare notes how many of the topic's queues a member has given itself.
func recordShare(topic string, share *atomic.Int32) consumer.Option {
	return consumer.WithStrategy(func(group, member string, queues []*primitive.MessageQueue,
		members []string) []*primitive.MessageQueue {
		own := consumer.AllocateByAveragely(group, member, queues, members)
		if len(queues) > 0 && queues[0].Topic == topic {
			share.Store(int32(len(own)))
		}
		return own
	})
}

func TestSubscriptionChangedMemberByMemberLosesNothingThatTheNewFilterWants(t *testing.T) {
	t.Parallel()
	ringmqOnly(t, "RocketMQ lets each member pass over the other's messages")
	topic, group := newTopic(t, 2), unique("group")
	var oldShare, newShare atomic.Int32
	old := listen(t, group, topic, tags("paid"), recordShare(topic, &oldShare))
	updated := listen(t, group, topic, tags("shipped"), recordShare(topic, &newShare))
	awaitEqual(t, [2]int32{1, 1}, func() [2]int32 { return [2]int32{oldShare.Load(), newShare.Load()} })

	// One goes to each queue.
	fillTagged(t, topic, "shipped", "shipped")
	updated.expect(t, "shipped")
	check(t, old.client.Shutdown())

	updated.expect(t, "shipped", "shipped")
}

func TestSubscriptionsWithNoTopicInCommonAreEachReadWholeWithTheirOwnRetries(t *testing.T) {
	t.Parallel()
	ringmqOnly(t, "RocketMQ leaves half of each topic's queues unread")
	orders, refunds, group := newTopic(t, 2), newTopic(t, 2), unique("group")
	putTopic(t, "%RETRY%"+group, 1, permRead|permWrite)
	attempts := &inbox{}
	failOnce := func(ctx context.Context, batch ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		if result, err := attempts.accept(ctx, batch...); batch[0].ReconsumeTimes > 0 {
			return result, err
		}
		settings, _ := primitive.GetConcurrentlyCtx(ctx)
		settings.DelayLevelWhenNextConsume = 1
		return consumer.ConsumeRetryLater, nil
	}
	startPushConsumer(t, orders, everything, failOnce, consumerOptions(group))
	other := listen(t, group, refunds, everything)

	failed, refunded := fill(t, orders, "order", 2), fill(t, refunds, "refund", 2)

	attempts.expect(t, sorted(failed, failed)...)
	other.expect(t, refunded...)
}
