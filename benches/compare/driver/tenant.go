package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	requestQueryByKey = 12
	requestCommit     = 15
	requestHeartbeat  = 34
	requestSendBack   = 36
	requestPop        = 200050
	requestAck        = 200051

	responsePopFull = 209

	positionAt = 28
	pipelined  = 2_048
)

type figures map[string]float64

type request struct {
	code         int
	fields, body []byte
}

// tenant is one application's connection. The cases that use it are scripts, so any surprise ends the driver.
type tenant struct{ *connection }

func must(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "driver:", err)
		os.Exit(1)
	}
}

func connect(o options) tenant {
	c, err := dial(o.server)
	must(err)
	return tenant{c}
}

func (r reply) code() int64 { return r.number(`"code"`) }

func (r reply) mustSucceed() reply {
	if r.code() != responseSuccess {
		must(fmt.Errorf("refused: %s", r.header))
	}
	return r
}

// records yields each record's position in the log, and its body.
func (r reply) records(yield func(uint64, []byte) bool) {
	for rest := r.body; len(rest) > 0; rest = rest[binary.BigEndian.Uint32(rest):] {
		body := rest[bodyLengthAt+4:][:binary.BigEndian.Uint32(rest[bodyLengthAt:])]
		if !yield(binary.BigEndian.Uint64(rest[positionAt:]), body) {
			return
		}
	}
}

func (t tenant) start(r request, handle func(reply)) {
	t.request(r.code, r.fields, r.body, func(answer reply, err error) {
		must(err)
		handle(answer)
	})
}

func (t tenant) ask(r request) reply {
	done := make(chan reply, 1)
	t.start(r, func(answer reply) { done <- reply{bytes.Clone(answer.header), bytes.Clone(answer.body)} })
	return <-done
}

// pipeline makes up to count requests, of which window are in flight, until goesOn says no to an answer.
func (t tenant) pipeline(count, window int, next func(int) request, goesOn func(reply) bool) {
	var open sync.WaitGroup
	var isOver atomic.Bool
	room := make(chan struct{}, window)
	for number := 0; number < count && !isOver.Load(); number++ {
		room <- struct{}{}
		open.Add(1)
		t.start(next(number), func(answer reply) {
			if !goesOn(answer) {
				isOver.Store(true)
			}
			<-room
			open.Done()
		})
	}
	open.Wait()
}

func succeeds(answer reply) bool { return answer.mustSucceed().code() == responseSuccess }

func (t tenant) create(topic string, queues int, attributes string) {
	fields := fmt.Appendf(nil, `"topic":%q,"defaultTopic":"TBW102","readQueueNums":"%d","writeQueueNums":"%[2]d",`+
		`"perm":"6","topicFilterType":"SINGLE_TAG","order":"false","attributes":%q`, topic, queues, attributes)
	t.ask(request{requestCreateTopic, fields, nil}).mustSucceed()
}

var keysMade atomic.Int64

// sending gives the message a new unique key. The properties are names and values in turn.
func sending(topic string, queue int, body []byte, properties ...any) request {
	fields := fmt.Appendf(nil, `"a":"p","b":"%s","e":"%d","f":"0","g":"0","h":"0","i":"UNIQ_KEY\u0001%016X%016X\u0002`,
		topic, queue, started.UnixNano(), keysMade.Add(1))
	for at := 0; at < len(properties); at += 2 {
		fields = fmt.Appendf(fields, `%s\u0001%v\u0002`, properties[at], properties[at+1])
	}
	return request{requestSend, append(fields, '"'), body}
}

func popping(group, topic string, queue int, hold time.Duration) request {
	return request{requestPop, fmt.Appendf(nil, `"consumerGroup":"%s","topic":"%s","queueId":"%d","maxMsgNums":"32",`+
		`"invisibleTime":"3600000","pollTime":"%d"`, group, topic, queue, hold.Milliseconds()), nil}
}

func pulling(group, topic string, queue int, offset int64, hold time.Duration) request {
	return request{requestPull, fmt.Appendf(nil, `"consumerGroup":"%s","topic":"%s","queueId":"%d","queueOffset":"%d",`+
		`"commitOffset":"%[4]d","maxMsgNums":"32","sysFlag":"7","suspendTimeoutMillis":"%d","subscription":"*",`+
		`"subVersion":"0","expressionType":"TAG"`, group, topic, queue, offset, hold.Milliseconds()), nil}
}

// follow reads a queue from its start as a push consumer does, for as long as the driver runs.
func (t tenant) follow(topic string, queue int, offset int64, handle func(reply)) {
	t.start(pulling(topic+"-readers", topic, queue, offset, 15*time.Second), func(answer reply) {
		if code := answer.code(); code != responseNothingNew && code != responsePullAgain {
			handle(answer.mustSucceed())
		}
		t.follow(topic, queue, answer.number(`"nextBeginOffset"`), handle)
	})
}

// paced calls act at the rate, with the time at which each call was due, until the end.
func paced(rate float64, end func() bool, act func(number int, due time.Duration)) {
	clock, err := newAlarm()
	must(err)
	for start, number := now(), 0; !end(); number++ {
		due := dueAt(start, int64(number), rate)
		must(clock.sleepUntil(due))
		act(number, due)
	}
}

func brokerCPU(o options) float64 {
	var time unix.Timespec
	// The clock of another process, as clock_getcpuclockid(3) makes it.
	must(unix.ClockGettime(int32(^o.pid<<3|2), &time))
	return float64(time.Nano()) / 1000
}

// brokerMicros gives the CPU time that the broker's process takes while work runs.
func brokerMicros(o options, work func()) float64 {
	before := brokerCPU(o)
	work()
	return brokerCPU(o) - before
}

// waitForIdle lets the broker finish its spare segments and indexes, which would make a small case look dear.
func waitForIdle(o options) {
	for range 6 {
		if brokerMicros(o, func() { time.Sleep(500 * time.Millisecond) }) < 1_500 {
			return
		}
	}
}

func stamped(size int, due time.Duration) []byte {
	body := make([]byte, size)
	stamp(body, due, 0)
	return body
}
