package main

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

var errRefused = errors.New("the stream refused the message")

// jetStream drives NATS JetStream. A topic is a stream in files, and a queue one of its subjects.
type jetStream struct {
	options
	events
	names, subjects []string
	producers       []*nats.Conn
	// Where each producer gets its acks.
	inboxes  []string
	consumer *nats.Conn
	streams  nats.JetStreamContext
}

func (j *jetStream) window(options) int { return 4_000 }

func (j *jetStream) open(o options, e events) (err error) {
	j.options, j.events, j.names = o, e, topicNames(o)
	admin, err := nats.Connect(j.server)
	if err != nil {
		return err
	}
	if j.streams, err = admin.JetStream(nats.MaxWait(adminLimit)); err != nil {
		return err
	}
	var created *nats.StreamInfo
	for _, name := range j.names {
		stream := nats.StreamConfig{
			Name: name, Subjects: []string{name + ".*"}, Storage: nats.FileStorage, Replicas: o.replicas,
		}
		if created, err = j.streams.AddStream(&stream); err != nil {
			return err
		}
		for queue := range o.queues {
			j.subjects = append(j.subjects, fmt.Sprintf("%s.%d", name, queue))
		}
	}
	if o.replicas > 1 {
		if j.server, err = addressOfLeader(j.server, created); err != nil {
			return err
		}
	}
	for range o.connections {
		if err := j.addProducer(); err != nil {
			return err
		}
	}
	return nil
}

// addressOfLeader lets the clients spare NATS a hop, as those of the other brokers do.
func addressOfLeader(servers string, stream *nats.StreamInfo) (string, error) {
	if stream.Cluster == nil || len(stream.Cluster.Replicas)+1 != stream.Config.Replicas {
		return "", errors.New("the stream lacks replicas")
	}
	for address := range strings.SplitSeq(servers, ",") {
		connection, err := nats.Connect(address)
		if err != nil {
			return "", err
		}
		name := connection.ConnectedServerName()
		connection.Close()
		if name == stream.Cluster.Leader {
			return address, nil
		}
	}
	return "", fmt.Errorf("the stream's leader %q is none of the servers", stream.Cluster.Leader)
}

// This is PublishAsync on the wire, less its future and map entry for each message.
func (j *jetStream) addProducer() error {
	producer, err := nats.Connect(j.server)
	if err != nil {
		return err
	}
	inbox := nats.NewInbox() + "."
	j.producers, j.inboxes = append(j.producers, producer), append(j.inboxes, inbox)
	if _, err := producer.Subscribe(inbox+"*", func(ack *nats.Msg) { j.readAck(inbox, ack) }); err != nil {
		return err
	}
	return producer.Flush()
}

func (j *jetStream) readAck(inbox string, ack *nats.Msg) {
	due, err := strconv.ParseInt(ack.Subject[len(inbox):], 36, 64)
	if len(ack.Data) == 0 || bytes.Contains(ack.Data, []byte(`"error"`)) {
		err = errRefused
	}
	j.answered(time.Duration(due), err)
}

// consume uses ordered consumers, which acknowledge nothing, like a reader that keeps an offset.
func (j *jetStream) consume() (err error) {
	if j.consumer, err = nats.Connect(j.server); err != nil {
		return err
	}
	streams, err := j.consumer.JetStream()
	if err != nil {
		return err
	}
	deliver := func(message *nats.Msg) { j.delivered(message.Data) }
	for _, name := range j.names {
		if _, err := streams.Subscribe("", deliver, nats.BindStream(name), nats.OrderedConsumer()); err != nil {
			return err
		}
	}
	return nil
}

func (j *jetStream) send(producer, queue int, body []byte) {
	due := dueOf(body)
	reply := j.inboxes[producer] + strconv.FormatInt(int64(due), 36)
	if err := j.producers[producer].PublishRequest(j.subjects[queue], reply, body); err != nil {
		j.answered(due, err)
	}
}

func (j *jetStream) close() (err error) {
	if j.consumer != nil {
		j.consumer.Close()
	}
	for _, name := range j.names {
		err = errors.Join(err, j.streams.DeleteStream(name))
	}
	return err
}
