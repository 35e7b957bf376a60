package clients

import (
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

func TestRequestReplyReachesTheRequester(t *testing.T) {
	t.Parallel()
	topic, requester, replier := newTopic(t, 1), newProducer(t), newProducer(t)
	answers := make(chan string, 1)
	go func() {
		answer, err := requester.Request(ctx, patience, message(topic, "alice"))
		if err != nil {
			answers <- err.Error()
			return
		}
		answers <- string(answer.Body)
	}()

	request := stored(t, topic, 1)[0]

	// The request can overtake the heartbeat that introduces its sender.
	awaitEqual(t, true, func() bool {
		reply, err := consumer.CreateReplyMessage(request, nil)
		check(t, err)
		// CreateReplyMessage drops the body that it is given.
		reply.Body = []byte("hello " + string(request.Body))
		result, err := replier.SendSync(ctx, reply)
		return err == nil && result.Status == primitive.SendOK
	})
	equal(t, "hello alice", <-answers)
}
