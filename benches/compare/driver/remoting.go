package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"
)

const (
	requestPull        = 11
	requestCreateTopic = 17
	requestCreateGroup = 200
	requestSend        = 310

	responseSuccess    = 0
	responseNothingNew = 19
	responsePullAgain  = 20

	// Where a record has the length of its body, if both its hosts are IPv4.
	bodyLengthAt = 84
)

// remoting drives ringmq and Apache RocketMQ. It shares no code with ringmq-loadgen, so each
// checks the other. The server is the broker's own address, not a name server's.
type remoting struct {
	options
	events
	names     []string
	producers []*connection
	fields    []byte
}

func (r *remoting) window(options) int { return 2_048 }

func (r *remoting) open(o options, e events) error {
	r.options, r.events, r.names = o, e, topicNames(o)
	for range o.connections {
		producer, err := dial(o.server)
		if err != nil {
			return err
		}
		r.producers = append(r.producers, producer)
	}
	for _, name := range r.names {
		fields := fmt.Appendf(nil, `"topic":%q,"defaultTopic":"TBW102","readQueueNums":"%d",`+
			`"writeQueueNums":"%[2]d","perm":"6","topicFilterType":"SINGLE_TAG","order":"false"`, name, o.queues)
		if err := call(r.producers[0], requestCreateTopic, fields, nil); err != nil {
			return err
		}
	}
	return nil
}

func call(c *connection, code int, fields, body []byte) error {
	done := make(chan error, 1)
	c.request(code, fields, body, func(answer reply, err error) { done <- refusal(answer, err) })
	select {
	case err := <-done:
		return err
	case <-time.After(adminLimit):
		return errors.New("the broker did not answer")
	}
}

func refusal(answer reply, err error) error {
	if code := answer.number(`"code"`); err == nil && code != responseSuccess {
		return fmt.Errorf("refused with code %d", code)
	}
	return err
}

// consume keeps one long poll on each queue, all on one connection.
func (r *remoting) consume() error {
	consumer, err := dial(r.server)
	if err != nil {
		return err
	}
	group := fmt.Appendf(nil, `{"groupName":%q,"consumeEnable":true}`, r.topic)
	if err := call(consumer, requestCreateGroup, nil, group); err != nil {
		return err
	}
	for queue := range r.topics * r.queues {
		r.pull(consumer, queue, 0)
	}
	return nil
}

func (r *remoting) pull(consumer *connection, queue int, offset int64) {
	// The flag says: commit this offset, hold the pull, and take the subscription from it.
	fields := fmt.Appendf(nil, `"consumerGroup":"%s","topic":"%s","queueId":"%d","queueOffset":"%d",`+
		`"commitOffset":"%[4]d","maxMsgNums":"256","sysFlag":"7","suspendTimeoutMillis":"15000",`+
		`"subscription":"*","subVersion":"0","expressionType":"TAG"`,
		r.topic, r.names[queue/r.queues], queue%r.queues, offset)
	consumer.request(requestPull, fields, nil, func(answer reply, err error) {
		if code := answer.number(`"code"`); code != responseNothingNew && code != responsePullAgain {
			if err = refusal(answer, err); err == nil {
				err = r.deliverRecords(answer.body)
			}
		}
		if err != nil {
			r.complain("pull", err)
			return
		}
		r.pull(consumer, queue, answer.number(`"nextBeginOffset"`))
	})
}

func (r *remoting) deliverRecords(records []byte) error {
	for len(records) > 0 {
		if len(records) < bodyLengthAt+4 {
			return errMalformed
		}
		size := int(binary.BigEndian.Uint32(records))
		end := bodyLengthAt + 4 + int(binary.BigEndian.Uint32(records[bodyLengthAt:]))
		if end > size || size > len(records) {
			return errMalformed
		}
		r.delivered(records[bodyLengthAt+4 : end])
		records = records[size:]
	}
	return nil
}

func (r *remoting) send(producer, queue int, body []byte) {
	due := dueOf(body)
	r.fields = fmt.Appendf(r.fields[:0], `"a":"%s","b":"%s","c":"TBW102","d":"4","e":"%d","f":"0","g":"%d","h":"0",`+
		`"i":"UNIQ_KEY\u0001%016X%016X\u0002WAIT\u0001true\u0002TAGS\u0001driver\u0002","j":"0","k":"false","m":"false"`,
		r.topic, r.names[queue/r.queues], queue%r.queues, time.Now().UnixMilli(), started.UnixNano(), numberOf(body))
	r.producers[producer].request(requestSend, r.fields, body, func(answer reply, err error) {
		r.answered(due, refusal(answer, err))
	})
}

// close keeps the topics, since deleting one frees none of these brokers' shared log.
func (r *remoting) close() error { return nil }
