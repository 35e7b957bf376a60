package clients

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

func TestSendKeepsEveryField(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, 1)
	original := message(topic, "\x00\x01\xff").WithTag("paid").WithKeys([]string{"order-1", "user-2"})
	original.WithProperty("city", "Zürich 北京")
	original.Flag = 42

	sent := send(t, newProducer(t), original)

	read := stored(t, topic, 1)[0]
	equal(t, "\x00\x01\xff", string(read.Body))
	equal(t, "paid", read.GetTags())
	equal(t, []string{"order-1", "user-2"}, strings.Fields(read.GetKeys()))
	equal(t, "Zürich 北京", read.GetProperty("city"))
	equal(t, 42, read.Flag)
	equal(t, sent.MsgID, read.MsgId)
	equal(t, sent.OffsetMsgID, read.OffsetMsgId)
	equal(t, brokerAddress, read.StoreHost)
	equal(t, queue(topic, 0), sent.MessageQueue)
}

func TestSendAsynchronouslyReportsEachOffset(t *testing.T) {
	t.Parallel()
	topic, client := newTopic(t, 1), newProducer(t)
	var offsets sync.Map

	for i := range 100 {
		body := strconv.Itoa(i)
		record := func(_ context.Context, result *primitive.SendResult, err error) {
			if err == nil {
				offsets.Store(body, result.QueueOffset)
			}
		}
		check(t, client.SendAsync(ctx, record, message(topic, body)))
	}

	for _, read := range stored(t, topic, 100) {
		awaitEqual(t, any(read.QueueOffset), func() any {
			offset, _ := offsets.Load(string(read.Body))
			return offset
		})
	}
}

func TestSendOneWayIsStored(t *testing.T) {
	t.Parallel()
	topic, client := newTopic(t, 1), newProducer(t)

	for _, body := range []string{"a", "b", "c"} {
		check(t, client.SendOneWay(ctx, message(topic, body)))
	}

	equal(t, []string{"a", "b", "c"}, sorted(bodies(stored(t, topic, 3))))
}

func TestSendABatchToConsecutiveOffsets(t *testing.T) {
	t.Parallel()
	topic, client := newTopic(t, 1), newProducer(t)
	send(t, client, message(topic, "first"))

	sent := send(t, client, message(topic, "a").WithTag("red"), message(topic, "b").WithTag("blue"))

	read := stored(t, topic, 3)
	equal(t, 1, sent.QueueOffset)
	equal(t, []string{"first", "a", "b"}, bodies(read))
	equal(t, []string{"red", "blue"}, []string{read[1].GetTags(), read[2].GetTags()})
}

func TestSendACompressedBody(t *testing.T) {
	t.Parallel()
	topic, text := newTopic(t, 1), strings.Repeat("compressible ", 10_000)

	send(t, newProducer(t), message(topic, text))

	read := stored(t, topic, 1)[0]
	equal(t, text, string(read.Body))
	equal(t, true, read.StoreSize < 5_000)
}

func TestSendCreatesATopicOfFourQueues(t *testing.T) {
	t.Parallel()
	topic, client := unique("fresh"), newAdmin(t)

	sent := fill(t, topic, "m", 1)

	awaitEqual(t, 4, func() int { return writableQueues(client, topic) })
	equal(t, sent, bodies(stored(t, topic, 1)))
}

func TestSendAPropertyThatIsNotUTF8AloneAndInABatch(t *testing.T) {
	t.Parallel()
	topic, client := newTopic(t, 1), newProducer(t)
	cut := func() *primitive.Message {
		each := message(topic, "cut")
		each.WithProperty("label", "订单号"[:4])
		return each
	}

	send(t, client, cut())
	send(t, client, message(topic, "whole"), cut())

	read := stored(t, topic, 3)
	equal(t, []string{"cut", "whole", "cut"}, bodies(read))
	equal(t, "订\uFFFD", read[0].GetProperty("label"))
	equal(t, "订\uFFFD", read[2].GetProperty("label"))
}
