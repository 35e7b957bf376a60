package clients

import (
	"context"
	"sync"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

func TestRetryEndsInTheDeadLetterTopic(t *testing.T) {
	t.Parallel()
	topic, group := newTopic(t, 1), unique("group")
	// Else the client may notice its retry topic only at its next rebalance, 20 s later.
	putTopic(t, "%RETRY%"+group, 1, permRead|permWrite)
	sent := fill(t, topic, "poison", 1)
	attempts := make(chan int32, 16)
	fail := func(ctx context.Context, batch ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		attempts <- batch[0].ReconsumeTimes
		settings, _ := primitive.GetConcurrentlyCtx(ctx)
		settings.DelayLevelWhenNextConsume = 1
		return consumer.ConsumeRetryLater, nil
	}

	startPushConsumer(t, topic, everything, fail, consumerOptions(group, consumer.WithMaxReconsumeTimes(2)))

	client := newAdmin(t)
	awaitEqual(t, 1, func() int { return writableQueues(client, "%DLQ%"+group) })
	equal(t, sent, bodies(stored(t, "%DLQ%"+group, 1)))
	equal(t, 3, len(attempts))
	equal(t, []int32{0, 1, 2}, []int32{<-attempts, <-attempts, <-attempts})
}

func TestRetryThatCannotBeStoredComesAgainInTheClient(t *testing.T) {
	t.Parallel()
	ringmqOnly(t, "it answers with an error, which this client takes for a success")
	topic, group := newTopic(t, 1), unique("group")
	putTopic(t, "%RETRY%"+group, 1, permRead)
	sent := fill(t, topic, "hard", 3)
	var failed sync.Map
	box := &inbox{}
	failOnce := func(ctx context.Context, batch ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		if _, again := failed.LoadOrStore(batch[0].MsgId, true); !again {
			return consumer.ConsumeRetryLater, nil
		}
		return box.accept(ctx, batch...)
	}

	startPushConsumer(t, topic, everything, failOnce, consumerOptions(group))

	box.expect(t, sent...)
}
