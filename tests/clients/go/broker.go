// Package clients tests a broker with Apache RocketMQ's Go client. ../run.py starts the broker.
package clients

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"sync/atomic"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

const (
	brokerName = "broker-a"
	permRead   = 4
	permWrite  = 2
)

var (
	ctx           = context.Background()
	brokerAddress = os.Getenv("BROKER_ADDR")
	nameCounter   atomic.Int32
)

// nameServer goes to every client, whose default is a host on the internet.
func nameServer() primitive.NsResolver {
	return primitive.NewPassthroughResolver([]string{os.Getenv("NAMESRV_ADDR")})
}

// ringmqOnly marks a deliberate difference from Apache RocketMQ, where the test is skipped.
func ringmqOnly(t *testing.T, whatRocketMQDoes string) {
	t.Helper()
	if os.Getenv("RUN_RINGMQ_ONLY") != "true" {
		t.Skip(whatRocketMQDoes)
	}
}

// killAndRestart sends the broker SIGKILL. Its callers must not be parallel tests.
func killAndRestart(t *testing.T) {
	t.Helper()
	for _, command := range []string{"kill", "start"} {
		runner, err := net.Dial("tcp", "127.0.0.1:"+os.Getenv("CONTROL_PORT"))
		check(t, err)
		_, err = fmt.Fprintln(runner, command)
		check(t, err)
		answer, err := io.ReadAll(runner)
		check(t, err)
		check(t, runner.Close())
		equal(t, "done\n", string(answer))
	}
}

func unique(prefix string) string {
	return fmt.Sprintf("%s-%d", prefix, nameCounter.Add(1))
}

func newAdmin(t *testing.T) admin.Admin {
	t.Helper()
	client, err := admin.NewAdmin(admin.WithResolver(nameServer()))
	check(t, err)
	t.Cleanup(func() { check(t, client.Close()) })
	return client
}

func newTopic(t *testing.T, queues int) string {
	t.Helper()
	return putTopic(t, unique("topic"), queues, permRead|permWrite)
}

// putTopic creates or updates a topic, and waits for its route.
func putTopic(t *testing.T, name string, queues, permission int) string {
	t.Helper()
	client := newAdmin(t)
	check(t, client.CreateTopic(ctx, admin.WithTopicCreate(name), admin.WithBrokerAddrCreate(brokerAddress),
		admin.WithReadQueueNums(queues), admin.WithWriteQueueNums(queues), admin.WithPerm(permission)))
	if permission&permWrite != 0 {
		awaitEqual(t, queues, func() int { return writableQueues(client, name) })
	}
	return name
}

// writableQueues is 0 for a topic without a route.
func writableQueues(client admin.Admin, topic string) int {
	queues, _ := client.FetchPublishMessageQueues(ctx, topic)
	return len(queues)
}

func queue(topic string, id int) *primitive.MessageQueue {
	return &primitive.MessageQueue{Topic: topic, BrokerName: brokerName, QueueId: id}
}
