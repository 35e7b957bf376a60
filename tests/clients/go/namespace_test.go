package clients

import (
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

func TestNamespacesKeepEqualNamesApart(t *testing.T) {
	t.Parallel()
	topic, group := unique("topic"), unique("group")
	namespaces := []string{"north", "south"}
	for _, namespace := range namespaces {
		putTopic(t, namespace+"%"+topic, 1, permRead|permWrite)
		send(t, newProducer(t, producer.WithNamespace(namespace)), message(topic, namespace))
	}

	for _, namespace := range namespaces {
		listen(t, group, topic, everything, consumer.WithNamespace(namespace)).expect(t, namespace)
	}
}
