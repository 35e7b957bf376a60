package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	rmq "github.com/apache/rocketmq-clients/golang/v5"
	"github.com/apache/rocketmq-clients/golang/v5/credentials"
	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
)

type client interface {
	Start() error
	GracefulStop() error
}

var (
	ctx                             = context.Background()
	clients, transactions, received sync.Map
)

func get[T any](table *sync.Map, key string) T {
	value, _ := table.Load(key)
	return value.(T)
}

func run(c command) (any, error) {
	duration := time.Duration(c.Seconds) * time.Second
	switch c.Command {
	case "producer", "simple_consumer", "push_consumer":
		created, err := create(c)
		if err != nil {
			return nil, err
		}
		clients.Store(c.Client, created)
		return nil, created.Start()
	case "send", "begin":
		return send(c)
	case "commit":
		return nil, get[rmq.Transaction](&transactions, c.ID).Commit()
	case "roll_back":
		return nil, get[rmq.Transaction](&transactions, c.ID).RollBack()
	case "recall":
		return get[rmq.Producer](&clients, c.Client).Recall(ctx, c.Topics[0], c.Handle)
	case "receive":
		return receive(c.Client, duration)
	case "ack":
		view := get[*rmq.MessageView](&received, c.Client+c.ID)
		return nil, get[rmq.SimpleConsumer](&clients, c.Client).Ack(ctx, view)
	case "change_invisibility":
		view := get[*rmq.MessageView](&received, c.Client+c.ID)
		return nil, get[rmq.SimpleConsumer](&clients, c.Client).ChangeInvisibleDuration(view, duration)
	case "close":
		return nil, get[client](&clients, c.Client).GracefulStop()
	}
	return nil, fmt.Errorf("unknown command %q", c.Command)
}

func create(c command) (client, error) {
	config := &rmq.Config{
		Endpoint:      c.Address,
		NameSpace:     c.Namespace,
		ConsumerGroup: c.Group,
		Credentials:   &credentials.SessionCredentials{AccessKey: c.User, AccessSecret: c.Secret},
	}
	switch c.Command {
	case "producer":
		checker := &rmq.TransactionChecker{Check: callBack(c.Client, rmq.COMMIT, rmq.ROLLBACK)}
		return rmq.NewProducer(config, rmq.WithTopics(c.Topics...), rmq.WithTransactionChecker(checker))
	case "simple_consumer":
		return rmq.NewSimpleConsumer(config, rmq.WithSimpleSubscriptionExpressions(subscriptions(c)))
	default:
		listener := &rmq.FuncMessageListener{Consume: callBack(c.Client, rmq.SUCCESS, rmq.FAILURE)}
		return rmq.NewPushConsumer(config,
			rmq.WithPushSubscriptionExpressions(subscriptions(c)), rmq.WithPushMessageListener(listener))
	}
}

func callBack[T any](name string, success, failure T) func(*rmq.MessageView) T {
	return func(view *rmq.MessageView) T {
		write(map[string]any{"callback": name, "message": describe(view)})
		if string(view.GetBody()) == "fail" {
			return failure
		}
		return success
	}
}

func subscriptions(c command) map[string]*rmq.FilterExpression {
	filter := rmq.NewFilterExpression(c.Filter)
	if c.SQL {
		filter = rmq.NewFilterExpressionWithType(c.Filter, rmq.SQL92)
	}
	all := map[string]*rmq.FilterExpression{}
	for _, topic := range c.Topics {
		all[topic] = filter
	}
	return all
}

func send(c command) (any, error) {
	producer := get[rmq.Producer](&clients, c.Client)
	built, err := c.Message.build()
	if err != nil {
		return nil, err
	}
	var receipts []*rmq.SendReceipt
	var transaction rmq.Transaction
	if c.Command == "begin" {
		transaction = producer.BeginTransaction()
		receipts, err = producer.SendWithTransaction(ctx, built, transaction)
	} else {
		receipts, err = producer.Send(ctx, built)
	}
	if err != nil {
		return nil, err
	}
	transactions.Store(receipts[0].MessageID, transaction)
	return map[string]string{"id": receipts[0].MessageID, "recall_handle": receipts[0].RecallHandle}, nil
}

func receive(name string, invisible time.Duration) ([]message, error) {
	views, err := get[rmq.SimpleConsumer](&clients, name).Receive(ctx, 32, invisible)
	// This client reports an empty poll as an error.
	if status, ok := rmq.AsErrRpcStatus(err); ok && status.GetCode() == int32(v2.Code_MESSAGE_NOT_FOUND) {
		return nil, nil
	}
	var messages []message
	for _, view := range views {
		received.Store(name+view.GetMessageId(), view)
		messages = append(messages, describe(view))
	}
	return messages, err
}
