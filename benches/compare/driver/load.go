package main

import (
	"crypto/rand"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// How long answers and deliveries may trail the last send.
	drainLimit = 10 * time.Second
	// For a request that makes or deletes a topic.
	adminLimit = time.Minute
	// Bounds the bytes awaiting an answer, whatever the messages' size.
	windowBytes = 32 << 20
)

// events is how a peer reports, from any goroutine.
type events interface {
	answered(due time.Duration, err error)
	delivered(body []byte)
	complain(what string, err error)
}

// A peer is a broker's own client. Queues are numbered across all topics.
type peer interface {
	// open connects the producers and creates the topics. Every send later leads to one call of answered.
	open(o options, e events) error
	// window is the number of sends that may await an answer, over all producers.
	window(o options) int
	// consume returns once the reader is attached.
	consume() error
	// send may not keep the body.
	send(producer, queue int, body []byte)
	// close deletes the topics, which bounds the disk's use.
	close() error
}

type loadResult struct {
	Sent              int64            `json:"sent"`
	Acked             int64            `json:"acked"`
	Failed            int64            `json:"failed"`
	Received          int64            `json:"received"`
	Lost              int64            `json:"lost"`
	Duplicated        int64            `json:"duplicated"`
	Corrupt           int64            `json:"corrupt"`
	AckedPerSecond    float64          `json:"acked_per_second"`
	ReceivedPerSecond float64          `json:"received_per_second"`
	SendLatency       percentiles      `json:"send_latency_us"`
	EndToEndLatency   percentiles      `json:"end_to_end_latency_us"`
	Lateness          percentiles      `json:"lateness_us"`
	Errors            map[string]int64 `json:"errors"`
	MeasuredFrom      float64          `json:"measured_from_unix_seconds"`
}

// load is one open-loop run: a send is due by the clock, whatever became of the earlier ones.
type load struct {
	options
	start, end            time.Duration
	sent, acked, received *meter
	refused               atomic.Int64
	inFlight              chan struct{}

	auditLock sync.Mutex
	audit     audit
	errors    map[string]int64
}

func runLoad(o options, p peer) (any, error) {
	if o.size < stampSize {
		return nil, fmt.Errorf("a message needs at least %d bytes", stampSize)
	}
	l := &load{
		options:  o,
		inFlight: make(chan struct{}, min(p.window(o), windowBytes/o.size)),
		errors:   map[string]int64{},
	}
	if err := p.open(o, l); err != nil {
		return nil, fmt.Errorf("creating topics: %w", err)
	}
	if o.consumers > 0 {
		if err := p.consume(); err != nil {
			return nil, fmt.Errorf("starting the consumer: %w", err)
		}
	}
	l.start = now()
	from := l.start + o.warmup
	l.end = from + o.duration
	l.sent, l.acked, l.received = newMeter(from, l.end), newMeter(from, l.end), newMeter(from, l.end)

	offered, err := l.produce(p)
	if err != nil {
		return nil, err
	}
	for !l.drained() && now() < l.end+drainLimit {
		time.Sleep(10 * time.Millisecond)
	}
	return l.result(offered), p.close()
}

// produce returns the number of messages that fell due, which a stalled peer may not all have got.
func (l *load) produce(p peer) (int64, error) {
	alarm, err := newAlarm()
	if err != nil {
		return 0, err
	}
	body := make([]byte, l.size)
	rand.Read(body)
	// As in ringmq-loadgen, producers and queues both take turns. The shift after each period makes
	// every producer write to every queue.
	queues := l.topics * l.queues
	period := queues
	for period%l.connections != 0 {
		period += queues
	}
	giveUp := make(chan struct{})
	time.AfterFunc(l.end+drainLimit/2-now(), func() { close(giveUp) })

	for count, turn := int64(0), 0; ; turn++ {
		due := now()
		if l.rate > 0 {
			due = dueAt(l.start, count, l.rate)
		}
		if due >= l.end {
			return count, nil
		}
		if err := alarm.sleepUntil(due); err != nil {
			return 0, err
		}
		for range l.batch {
			select {
			case l.inFlight <- struct{}{}:
			case <-giveUp:
				return max(count, int64(l.rate*(l.end-l.start).Seconds())), nil
			}
			stamp(body, due, count)
			count++
			l.sent.record(due)
			p.send((turn+turn/period)%l.connections, turn%queues, body)
		}
	}
}

func (l *load) answered(due time.Duration, err error) {
	if err == nil {
		l.acked.record(due)
	} else {
		l.complain("send", err)
		l.refused.Add(1)
	}
	<-l.inFlight
}

func (l *load) delivered(body []byte) {
	l.auditLock.Lock()
	defer l.auditLock.Unlock()
	if l.audit.accept(body) {
		l.received.record(dueOf(body))
	}
}

func (l *load) complain(what string, err error) {
	l.auditLock.Lock()
	defer l.auditLock.Unlock()
	l.errors[what+": "+err.Error()]++
}

func (l *load) drained() bool {
	acked := l.acked.total.Load()
	allAnswered := acked+l.refused.Load() == l.sent.total.Load()
	return allAnswered && (l.consumers == 0 || l.received.total.Load() >= acked)
}

func (l *load) result(offered int64) loadResult {
	l.auditLock.Lock()
	defer l.auditLock.Unlock()
	acked, received := l.acked.total.Load(), l.received.total.Load()
	result := loadResult{
		Sent: offered, Acked: acked, Failed: offered - acked, Received: received,
		Duplicated: l.audit.duplicated, Corrupt: l.audit.corrupt,
		AckedPerSecond: l.acked.perSecond(), ReceivedPerSecond: l.received.perSecond(),
		SendLatency: l.acked.percentiles(), EndToEndLatency: l.received.percentiles(),
		Lateness: l.sent.percentiles(),
		Errors:   maps.Clone(l.errors), MeasuredFrom: unixSeconds(l.acked.from),
	}
	if l.consumers > 0 {
		result.Lost = max(0, acked-received)
	}
	return result
}

func topicNames(o options) []string {
	names := make([]string, o.topics)
	for index := range names {
		names[index] = fmt.Sprintf("%s-%d", o.topic, index)
	}
	return names
}
