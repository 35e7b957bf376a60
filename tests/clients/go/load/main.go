// Load drives the Go client at its defaults, as ../../replication/drivers/README.md describes.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

var isStopping atomic.Bool

// Empty ones sign nothing.
var credentials = primitive.Credentials{AccessKey: os.Getenv("LOAD_USER"), SecretKey: os.Getenv("LOAD_SECRET")}

func main() {
	pauseMillis, err := strconv.Atoi(os.Args[2])
	check(err)
	for _, client := range os.Args[4:] {
		nameServers := primitive.NewPassthroughResolver(strings.Split(os.Args[1], ";"))
		switch parts := strings.Split(client, ":"); parts[0] {
		case "produce":
			go produce(nameServers, parts[1], parts[2], time.Duration(pauseMillis)*time.Millisecond)
		case "consume":
			consume(nameServers, parts[1], parts[2])
		default:
			log.Fatalf("no role %s", parts[0])
		}
	}
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		isStopping.Store(true)
	}
}

func produce(nameServers primitive.NsResolver, topic, name string, pause time.Duration) {
	client, err := rocketmq.NewProducer(
		producer.WithNsResolver(nameServers), producer.WithInstanceName(name), producer.WithGroupName(name),
		producer.WithCredentials(credentials))
	check(err)
	check(client.Start())
	for number := 0; !isStopping.Load(); number++ {
		began := now()
		result, err := client.SendSync(context.Background(), primitive.NewMessage(topic, fmt.Appendf(nil, "%500d", number)))
		if err == nil && result.Status != primitive.SendOK {
			err = fmt.Errorf("status %d", result.Status)
		}
		if err == nil {
			fmt.Println(name, "ack", number, began, now(), result.MessageQueue.QueueId, result.QueueOffset)
		} else {
			fmt.Println(name, "failed", number, began, now(), strconv.Quote(err.Error()))
		}
		time.Sleep(pause)
	}
	fmt.Println(name, "stopped")
}

func consume(nameServers primitive.NsResolver, topic, name string) {
	client, err := rocketmq.NewPushConsumer(
		consumer.WithNsResolver(nameServers), consumer.WithInstance(name), consumer.WithGroupName(name),
		consumer.WithCredentials(credentials))
	check(err)
	report := func(_ context.Context, batch ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		for _, it := range batch {
			fmt.Println(name, "got", strings.TrimSpace(string(it.Body)), now(), it.Queue.QueueId, it.QueueOffset)
		}
		return consumer.ConsumeSuccess, nil
	}
	check(client.Subscribe(topic, consumer.MessageSelector{}, report))
	check(client.Start())
}

func now() int64 {
	return time.Now().UnixMilli()
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
