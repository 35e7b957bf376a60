package clients

import (
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

func TestTraceRecordsASend(t *testing.T) {
	t.Parallel()
	topic, traceTopic := newTopic(t, 1), newTopic(t, 1)
	trace := &primitive.TraceConfig{TraceTopic: traceTopic, Access: primitive.Local, Resolver: nameServer()}

	sent := send(t, newProducer(t, producer.WithTrace(trace)), message(topic, "traced"))

	fields := strings.Split(string(stored(t, traceTopic, 1)[0].Body), "\x01")
	equal(t, []string{"Pub", topic, sent.MsgID}, []string{fields[0], fields[4], fields[5]})
}
