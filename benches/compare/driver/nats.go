package main

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
)

var errRefused = errors.New("the stream refused the message")

// jetStream drives NATS JetStream. A topic is a stream in files, and a queue one of its subjects.
type jetStream struct {
	options
	names, subjects    []string
	producer, consumer *nats.Conn
	streams            nats.JetStreamContext
	inbox              string
	answered           func(time.Duration, error)
}

func (j *jetStream) window() int { return 4_000 }

func (j *jetStream) open(o options, answered func(time.Duration, error)) (err error) {
	j.options, j.names, j.answered = o, topicNames(o), answered
	if j.producer, err = nats.Connect(o.server); err != nil {
		return err
	}
	if j.streams, err = j.producer.JetStream(nats.MaxWait(time.Minute)); err != nil {
		return err
	}
	for _, name := range j.names {
		stream := nats.StreamConfig{Name: name, Subjects: []string{name + ".*"}, Storage: nats.FileStorage}
		if _, err := j.streams.AddStream(&stream); err != nil {
			return err
		}
		for queue := range o.queues {
			j.subjects = append(j.subjects, fmt.Sprintf("%s.%d", name, queue))
		}
	}
	// This is PublishAsync on the wire, less its future and map entry for each message.
	j.inbox = nats.NewInbox() + "."
	_, err = j.producer.Subscribe(j.inbox+"*", j.readAck)
	return err
}

func (j *jetStream) readAck(ack *nats.Msg) {
	due, err := strconv.ParseInt(ack.Subject[len(j.inbox):], 36, 64)
	if len(ack.Data) == 0 || bytes.Contains(ack.Data, []byte(`"error"`)) {
		err = errRefused
	}
	j.answered(time.Duration(due), err)
}

// consume uses ordered consumers, which acknowledge nothing, like a reader that keeps an offset.
func (j *jetStream) consume(delivered func([]byte)) (err error) {
	if j.consumer, err = nats.Connect(j.server); err != nil {
		return err
	}
	streams, err := j.consumer.JetStream()
	if err != nil {
		return err
	}
	deliver := func(message *nats.Msg) { delivered(message.Data) }
	for _, name := range j.names {
		if _, err := streams.Subscribe("", deliver, nats.BindStream(name), nats.OrderedConsumer()); err != nil {
			return err
		}
	}
	return nil
}

func (j *jetStream) send(queue int, body []byte) {
	due := dueOf(body)
	reply := j.inbox + strconv.FormatInt(int64(due), 36)
	if err := j.producer.PublishRequest(j.subjects[queue], reply, body); err != nil {
		j.answered(due, err)
	}
}

func (j *jetStream) close() (err error) {
	if j.consumer != nil {
		j.consumer.Close()
	}
	defer j.producer.Close()
	for _, name := range j.names {
		err = errors.Join(err, j.streams.DeleteStream(name))
	}
	return err
}
