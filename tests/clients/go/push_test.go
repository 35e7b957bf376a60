package clients

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
)

func TestPushDeliversTheBacklogAndThenNewMessages(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, 4)
	backlog := fill(t, topic, "backlog", 150)

	box := listen(t, unique("group"), topic, everything)
	box.expect(t, backlog...)

	box.expect(t, sorted(backlog, fill(t, topic, "live", 20))...)
}

func TestPushGivesEachGroupItsOwnTags(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, 1)
	all := listen(t, unique("group"), topic, everything)
	some := listen(t, unique("group"), topic, tags("red || blue"))

	fillTagged(t, topic, "red", "green", "blue")

	all.expect(t, "red", "green", "blue")
	some.expect(t, "red", "blue")
}

func TestPushMatchesATagThatIsNotASCII(t *testing.T) {
	t.Parallel()
	ringmqOnly(t, "RocketMQ trusts the Go client's hash of the tag, which differs from its own")
	topic := newTopic(t, 1)
	fillTagged(t, topic, "other", "größe")

	listen(t, unique("group"), topic, tags("größe")).expect(t, "größe")
}

func TestPushSharesTheQueuesAmongMembersAtOnce(t *testing.T) {
	t.Parallel()
	topic, group := newTopic(t, 4), unique("group")
	var firstShare, secondShare atomic.Int32
	first := listen(t, group, topic, everything, recordShare(topic, &firstShare))
	awaitEqual(t, 4, firstShare.Load)

	joined := time.Now()
	second := listen(t, group, topic, everything, recordShare(topic, &secondShare))
	awaitEqual(t, 2, firstShare.Load)
	awaitEqual(t, 2, secondShare.Load)
	// Unprompted, the client rebalances every 20 s.
	equal(t, true, time.Since(joined) < 10*time.Second)

	awaitEqual(t, fill(t, topic, "m", 40), func() []string {
		return sorted(bodies(first.messages()), bodies(second.messages()))
	})
	equal(t, 20, len(first.messages()))
}

func TestPushBroadcastsToEveryMember(t *testing.T) {
	t.Parallel()
	topic, group := newTopic(t, 2), unique("group")
	first := listen(t, group, topic, everything, consumer.WithConsumerModel(consumer.BroadCasting))
	second := listen(t, group, topic, everything, consumer.WithConsumerModel(consumer.BroadCasting))

	sent := fill(t, topic, "m", 10)

	first.expect(t, sent...)
	second.expect(t, sent...)
}

func TestPushResumesWhereTheGroupStopped(t *testing.T) {
	t.Parallel()
	topic, group := newTopic(t, 1), unique("group")
	consumeAndCommit(t, group, topic, fill(t, topic, "early", 5))

	late := fill(t, topic, "late", 5)

	listen(t, group, topic, everything).expect(t, late...)
}
