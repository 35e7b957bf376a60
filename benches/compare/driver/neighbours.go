package main

import (
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

const backlogQueues = 8

// beQuietTenant sends 1,000 messages a second, reads them, and sets timers.
func beQuietTenant(o options) figures {
	producer, consumer := connect(o), connect(o)
	from := now() + o.warmup
	end := func() bool { return now() >= from+o.duration }
	acks, deliveries := newMeter(from, from+o.duration), newMeter(from, from+o.duration)
	producer.create(o.topic, 4, "")
	for queue := range 4 {
		consumer.follow(o.topic, queue, 0, func(answer reply) {
			for _, body := range answer.records {
				deliveries.record(dueOf(body))
			}
		})
	}
	var sent, failed atomic.Int64
	var sender sync.WaitGroup
	sender.Go(func() {
		paced(1_000, end, func(number int, due time.Duration) {
			sent.Add(1)
			producer.start(sending(o.topic, number%4, stamped(o.size, due)), func(answer reply) {
				if acks.record(due); answer.code() != responseSuccess {
					failed.Add(1)
				}
			})
		})
	})
	late, missing := timersOfQuietTenant(o, o.topic+"-timers", end)
	sender.Wait()
	return figures{
		"send_p99_ms":       float64(acks.percentiles().P99) / 1000,
		"end_to_end_p99_ms": float64(deliveries.percentiles().P99) / 1000,
		"latest_ms":         float64(late.Max) / 1000,
		"failed":            float64(failed.Load() + missing + sent.Load() - deliveries.total.Load()),
	}
}

func makeBacklog(o options) figures {
	t, body := connect(o), make([]byte, o.size)
	t.create("backlog", backlogQueues, "")
	t.pipeline(o.count, pipelined, func(number int) request { return sending("backlog", number%backlogQueues, body) }, succeeds)
	return figures{}
}

type counts struct{ done, refused atomic.Int64 }

func (c *counts) count(answer reply) {
	if answer.code() == responseSuccess {
		c.done.Add(1)
	} else {
		c.refused.Add(1)
	}
}

// beNoisyTenants gives each tenant's rate. None of them heeds a refusal.
func beNoisyTenants(o options) figures {
	body, over := make([]byte, o.size), now()+o.duration
	end := func() bool { return now() >= over }
	var flood, failing, timers, replay counts
	for range 4 {
		t := connect(o)
		t.create("flood", 8, "")
		go t.pipeline(math.MaxInt32, pipelined, func(number int) request { return sending("flood", number%8, body) },
			func(answer reply) bool { flood.count(answer); return !end() })
	}

	worker, failingTopic := connect(o), o.topic+"-failing"
	worker.create(failingTopic, 1, "")
	worker.follow(failingTopic, 0, 0, func(answer reply) {
		for position := range answer.records {
			fields := fmt.Appendf(nil, `"group":"%s-readers","offset":"%d"`, failingTopic, position)
			worker.start(request{requestSendBack, fields, nil}, failing.count)
		}
	})
	go paced(1_000, end, func(int, time.Duration) { worker.start(sending(failingTopic, 0, body), func(reply) {}) })

	scheduler := connect(o)
	scheduler.create("reminders", 1, "")
	go paced(o.rate/10, end, func(int, time.Duration) {
		for range 10 {
			scheduler.start(sending("reminders", 0, smallBody, "TIMER_DELAY_SEC", 3600), timers.count)
		}
	})

	reader := connect(o)
	for queue := range backlogQueues {
		go func() {
			for offset := int64(0); !end(); {
				answer := reader.ask(pulling("replay", "backlog", queue, offset, 0))
				next := answer.number(`"nextBeginOffset"`)
				replay.done.Add(next - offset)
				offset = next % answer.number(`"maxOffset"`)
			}
		}()
	}

	time.Sleep(o.duration)
	result := figures{}
	for name, c := range map[string]*counts{"flood": &flood, "failing": &failing, "timers": &timers, "replay": &replay} {
		result[name] = float64(c.done.Load()) / o.duration.Seconds()
		result[name+"_refused"] = float64(c.refused.Load()) / o.duration.Seconds()
	}
	return result
}
