package clients

import (
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
)

func TestSqlFilterSelectsByProperty(t *testing.T) {
	t.Parallel()
	topic, client := newTopic(t, 1), newProducer(t)
	for _, price := range []string{"3", "12", "1", "8"} {
		item := message(topic, price)
		item.WithProperty("price", price)
		send(t, client, item)
	}

	box := listen(t, unique("group"), topic, consumer.MessageSelector{Type: consumer.SQL92, Expression: "price > 5"})

	box.expect(t, "12", "8")
}
