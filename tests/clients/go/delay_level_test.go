package clients

import (
	"testing"
)

func TestDelayLevelsHoldAMessageBack(t *testing.T) {
	t.Parallel()
	topic, client := newTopic(t, 1), newProducer(t)

	send(t, client, message(topic, "five seconds").WithDelayTimeLevel(2))
	send(t, client, message(topic, "at once"))

	read := stored(t, topic, 2)
	equal(t, []string{"at once", "five seconds"}, bodies(read))
	equal(t, true, read[1].StoreTimestamp-read[1].BornTimestamp >= 5_000)
}
