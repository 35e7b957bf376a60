package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// These cases measure what one request costs beside o.count other things.

const repeats = 2_000

func queryBesideHotKey(o options) figures {
	t := connect(o)
	t.create("hot", 8, "")
	t.create("quiet", 1, "")
	t.ask(sending("quiet", 0, smallBody, "KEYS", "shared")).mustSucceed()
	t.pipeline(o.count, pipelined, func(number int) request { return sending("hot", number%8, smallBody, "KEYS", "shared") }, succeeds)
	waitForIdle(o)
	query := request{requestQueryByKey, []byte(`"topic":"quiet","key":"shared","maxNum":"32","beginTimestamp":"0",` +
		`"endTimestamp":"9223372036854775807"`), nil}
	micros := brokerMicros(o, func() { t.pipeline(repeats, 1, func(int) request { return query }, succeeds) })
	return figures{"micros": micros / repeats}
}

// joinOneGroup counts the notices of rebalancing in the cost, but its members do not act on them.
func joinOneGroup(o options) figures {
	admin, subscriptions := connect(o), make([]string, 10)
	for number := range subscriptions {
		topic := fmt.Sprint("topic-", number)
		admin.create(topic, 8, "")
		subscriptions[number] = fmt.Sprintf(`{"topic":%q,"subString":"*","expressionType":"TAG","subVersion":VERSION}`, topic)
	}
	members, heartbeats := make([]tenant, o.count), make([]request, o.count)
	for number := range members {
		// Each process takes its version from its own clock.
		own := strings.ReplaceAll(strings.Join(subscriptions, ","), "VERSION", fmt.Sprint(1_800_000_000_000+number))
		members[number] = connect(o)
		heartbeats[number] = request{requestHeartbeat, nil, fmt.Appendf(nil, `{"clientID":"10.0.0.1@%d","consumerDataSet":[{`+
			`"groupName":"large","consumeType":"CONSUME_PASSIVELY","messageModel":"CLUSTERING",`+
			`"consumeFromWhere":"CONSUME_FROM_LAST_OFFSET","subscriptionDataSet":[%s]}]}`, number, own)}
	}
	waitForIdle(o)
	round := func() float64 {
		return brokerMicros(o, func() {
			for number, member := range members {
				member.ask(heartbeats[number]).mustSucceed()
			}
			// The last notices are put off for a while.
			time.Sleep(3 * time.Second)
		}) / float64(o.count)
	}
	return figures{"micros": round(), "heartbeat_micros": round()}
}

func popBesideWaitingPops(o options) figures {
	const queues = 128
	t, idle := connect(o), make([]tenant, 10)
	t.create("jobs", queues, "")
	for number := range idle {
		idle[number] = connect(o)
	}
	for number := range o.count {
		idle[number%len(idle)].start(popping("workers", "jobs", 1+number%(queues-1), time.Minute), func(answer reply) {
			must(fmt.Errorf("a waiting pop was answered: %s", answer.header))
		})
	}
	waitForIdle(o)
	micros := brokerMicros(o, func() {
		for offset := range repeats {
			t.start(sending("jobs", 0, smallBody), func(answer reply) { answer.mustSucceed() })
			poppedAt := t.ask(popping("workers", "jobs", 0, 5*time.Second)).mustSucceed().number(`"popTime"`)
			t.ask(request{requestAck, fmt.Appendf(nil, `"consumerGroup":"workers","topic":"jobs","queueId":"0","offset":"%d",`+
				`"extraInfo":"0 %d 3600000 0"`, offset, poppedAt), nil}).mustSucceed()
		}
	})
	return figures{"micros": micros / repeats}
}

// timersOfQuietTenant sets 1 s timers until the end, and gives how late each came, and how many never did.
func timersOfQuietTenant(o options, topic string, end func() bool) (percentiles, int64) {
	t, late := connect(o), newMeter(0, longestLatency)
	t.create(topic, 1, "")
	t.follow(topic, 0, 0, func(answer reply) {
		for _, body := range answer.records {
			late.record(dueOf(body))
		}
	})
	var set int64
	paced(50, end, func(int, time.Duration) {
		due := time.Now().Add(time.Second).Truncate(time.Millisecond)
		t.ask(sending(topic, 0, stamped(32, due.Sub(started)), "TIMER_DELIVER_MS", due.UnixMilli())).mustSucceed()
		set++
	})
	time.Sleep(1500 * time.Millisecond)
	return late.percentiles(), set - late.total.Load()
}

// releaseShuffledTimers has all fall due within one second, in another order than they were sent.
func releaseShuffledTimers(o options) figures {
	t := connect(o)
	t.create("burst", 1, "")
	due := time.Now().Add(3*time.Second + time.Duration(float64(o.count)/o.rate*float64(time.Second)))
	t.pipeline(o.count, pipelined, func(int) request {
		return sending("burst", 0, smallBody, "TIMER_DELIVER_MS", due.UnixMilli()+rand.Int64N(1_000))
	}, succeeds)
	if time.Until(due) < time.Second {
		must(fmt.Errorf("the timers could not be sent at %.0f a second", o.rate))
	}
	time.Sleep(time.Until(due) - time.Second)
	var quiet sync.WaitGroup
	var isOver atomic.Bool
	result := figures{}
	quiet.Go(func() {
		late, missing := timersOfQuietTenant(o, "quiet", isOver.Load)
		result["latest_ms"], result["missing"] = float64(late.Max)/1000, float64(missing)
	})
	time.Sleep(time.Until(due))
	micros := brokerMicros(o, func() {
		for t.ask(pulling("watchers", "burst", 0, 0, 0)).number(`"maxOffset"`) < int64(o.count) {
			time.Sleep(50 * time.Millisecond)
		}
	})
	seconds := time.Since(due).Seconds()
	isOver.Store(true)
	quiet.Wait()
	result["micros"], result["seconds"] = micros/float64(o.count), seconds
	return result
}

// makeGroups gives each group offsets in a topic of eight queues, which it shares with nine others.
func makeGroups(o options) figures {
	t := connect(o)
	topic := func(number int) string { return fmt.Sprint("topic-", number) }
	for number := range o.count / 10 {
		t.create(topic(number), 8, "")
	}
	t.pipeline(o.count/10*16, pipelined, func(number int) request { return sending(topic(number/16), number%8, smallBody) }, succeeds)
	t.pipeline(o.count*8, 64, func(number int) request {
		return request{requestCommit, fmt.Appendf(nil, `"consumerGroup":"group-%d","topic":%q,"queueId":"%d","commitOffset":"1"`,
			number/8, topic(number/80), number%8), nil}
	}, succeeds)
	waitForIdle(o)
	return figures{}
}
