package clients

import (
	"slices"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

func TestAdminCreatesUpdatesListsAndDeletesATopic(t *testing.T) {
	t.Parallel()
	client, topic := newAdmin(t), newTopic(t, 2)
	isListed := func() bool {
		all, err := client.FetchAllTopicList(ctx)
		check(t, err)
		return slices.Contains(all.TopicList, topic)
	}
	equal(t, true, isListed())

	putTopic(t, topic, 5, permRead|permWrite)
	equal(t, 5, writableQueues(newAdmin(t), topic))

	// RocketMQ's broker can register the topic again just after the name server dropped it.
	awaitEqual(t, false, func() bool {
		check(t, client.DeleteTopic(ctx, admin.WithTopicDelete(topic), admin.WithBrokerAddrDelete(brokerAddress)))
		return isListed()
	})
}

func TestAdminListsTheGroupThatAConsumerCreated(t *testing.T) {
	t.Parallel()
	client, group := newAdmin(t), unique("group")

	listen(t, group, newTopic(t, 1), everything)

	awaitEqual(t, group, func() string {
		all, err := client.GetAllSubscriptionGroup(ctx, brokerAddress, patience)
		check(t, err)
		return all.SubscriptionGroupTable[group].GroupName
	})
}

func TestAdminMakesATopicReadOnly(t *testing.T) {
	t.Parallel()
	ringmqOnly(t, "RocketMQ stores a send to a topic that lacks the write permission")
	topic, client := newTopic(t, 1), newProducer(t)
	send(t, client, message(topic, "before"))

	putTopic(t, topic, 1, permRead)

	result, err := client.SendSync(ctx, message(topic, "after"))
	equal(t, false, err == nil && result.Status == primitive.SendOK)
	equal(t, []string{"before"}, bodies(stored(t, topic, 1)))
}

func TestAdminLearnsThatATopicWasNotCreated(t *testing.T) {
	t.Parallel()
	ringmqOnly(t, "it answers with an error, which this client takes for a success")

	err := newAdmin(t).CreateTopic(ctx, admin.WithTopicCreate("no spaces"), admin.WithBrokerAddrCreate(brokerAddress))

	failsWith(t, "timeout", err)
}
