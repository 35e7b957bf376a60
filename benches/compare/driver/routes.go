package main

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

const (
	registerBroker = 103
	routeOfTopic   = 105
	brokerIsAlive  = 904
	// As a ringmq broker has them.
	heartbeatInterval = time.Second
	heartbeatTimeout  = 4 * time.Second
	refreshInterval   = 30 * time.Second
	// Each topic is on this many brokers.
	brokersPerTopic = 2
	deaths          = 5
)

type routesResult struct {
	// For all brokers at once, and again with nothing changed.
	RegisterSeconds   float64     `json:"register_seconds"`
	ReregisterSeconds float64     `json:"reregister_seconds"`
	PerSecond         float64     `json:"per_second"`
	Latency           percentiles `json:"latency_us"`
	// The longest time until a broker has left the routes.
	KilledSeconds float64 `json:"killed_seconds"`
	SilentSeconds float64 `json:"silent_seconds"`
}

// simulatedBroker registers and sends heartbeats. Nothing listens at its address.
type simulatedBroker struct {
	name, firstTopic string
	fields, body     []byte
	connection       *connection
	isSilent         atomic.Bool
}

func newSimulatedBroker(o options, number int) (*simulatedBroker, error) {
	b := &simulatedBroker{name: fmt.Sprintf("simulated-%03d", number), firstTopic: fmt.Sprint(o.topic, "-", number)}
	b.fields = fmt.Appendf(nil, `"clusterName":"DefaultCluster","brokerName":%q,"brokerAddr":"127.0.1.%d:1",`+
		`"brokerId":"0","haServerAddr":"","compressed":"false","heartbeatTimeoutMillis":"%d"`,
		b.name, number, heartbeatTimeout.Milliseconds())
	b.body = []byte(`{"topicConfigSerializeWrapper":{"dataVersion":{"counter":1,"timestamp":1},"topicConfigTable":{`)
	for copy := range brokersPerTopic {
		for topic := (number + copy) % o.brokers; topic < o.topics; topic += o.brokers {
			b.body = fmt.Appendf(b.body, `"%[1]s-%[2]d":{"topicName":"%[1]s-%[2]d","readQueueNums":8,"writeQueueNums":8,"perm":6},`,
				o.topic, topic)
		}
	}
	b.body = append(bytes.TrimSuffix(b.body, []byte(",")), `}},"filterServerList":[]}`...)
	var err error
	b.connection, err = dial(o.server)
	return b, err
}

// keepAlive begins at a random point of each interval, as brokers that started apart would.
func (b *simulatedBroker) keepAlive() {
	nextRefresh := now() + rand.N(refreshInterval)
	for time.Sleep(rand.N(heartbeatInterval)); !b.isSilent.Load(); time.Sleep(heartbeatInterval) {
		code, body := brokerIsAlive, []byte(nil)
		if now() >= nextRefresh {
			code, body, nextRefresh = registerBroker, b.body, now()+refreshInterval
		}
		b.connection.request(code, b.fields, body, func(reply, error) {})
	}
}

func registerAll(brokers []*simulatedBroker) (float64, error) {
	start, failures := now(), make([]error, len(brokers))
	var all sync.WaitGroup
	for index, b := range brokers {
		all.Add(1)
		go func() {
			defer all.Done()
			failures[index] = call(b.connection, registerBroker, b.fields, b.body)
		}()
	}
	all.Wait()
	return (now() - start).Seconds(), errors.Join(failures...)
}

func routeFields(topic string) []byte { return fmt.Appendf(nil, `"topic":%q`, topic) }

// queryRoutes asks for random topics at a fixed rate, and checks that each route is whole.
func queryRoutes(o options, clients []*connection) (*meter, error) {
	clock, err := newAlarm()
	if err != nil {
		return nil, err
	}
	start := now()
	latencies := newMeter(start+o.warmup, start+o.warmup+o.duration)
	var wrong atomic.Int64
	var open sync.WaitGroup
	for count := int64(0); dueAt(start, count, o.rate) < latencies.to; count++ {
		due := dueAt(start, count, o.rate)
		if err := clock.sleepUntil(due); err != nil {
			return nil, err
		}
		open.Add(1)
		topic := fmt.Sprint(o.topic, "-", rand.N(o.topics))
		clients[int(count)%len(clients)].request(routeOfTopic, routeFields(topic), nil, func(answer reply, err error) {
			if refusal(answer, err) != nil || bytes.Count(answer.body, []byte("readQueueNums")) != brokersPerTopic {
				wrong.Add(1)
			}
			latencies.record(due)
			open.Done()
		})
	}
	open.Wait()
	if wrong.Load() > 0 {
		return nil, fmt.Errorf("%d routes were wrong", wrong.Load())
	}
	return latencies, nil
}

// timeToLeave ends some brokers, and gives the time until the last of them has left the routes.
func timeToLeave(client *connection, brokers []*simulatedBroker, closes bool) (float64, error) {
	start := now()
	for _, b := range brokers {
		if b.isSilent.Store(true); closes {
			_ = b.connection.socket.Close() // The routes show whether it has worked.
		}
	}
	for _, b := range brokers {
		for isListed := make(chan bool, 1); ; time.Sleep(5 * time.Millisecond) {
			client.request(routeOfTopic, routeFields(b.firstTopic), nil, func(answer reply, err error) {
				isListed <- err != nil || bytes.Contains(answer.body, []byte(b.name))
			})
			if !<-isListed {
				break
			} else if now()-start > time.Minute {
				return 0, fmt.Errorf("%s has stayed in the routes", b.name)
			}
		}
	}
	return (now() - start).Seconds(), nil
}

// loadNameServer leaves its brokers registered until the process ends.
func loadNameServer(o options) (any, error) {
	if o.rate <= 0 || o.brokers < 2*deaths || o.brokers > 255 || o.topics < o.brokers {
		return nil, errors.New("name a rate, 10 to 255 brokers, and at least as many topics")
	}
	var result routesResult
	var err error
	brokers, clients := make([]*simulatedBroker, o.brokers), make([]*connection, o.connections)
	for index := range brokers {
		if brokers[index], err = newSimulatedBroker(o, index); err != nil {
			return nil, err
		}
		go brokers[index].keepAlive()
	}
	for index := range clients {
		if clients[index], err = dial(o.server); err != nil {
			return nil, err
		}
	}
	if result.RegisterSeconds, err = registerAll(brokers); err != nil {
		return nil, err
	}
	if result.ReregisterSeconds, err = registerAll(brokers); err != nil {
		return nil, err
	}
	latencies, err := queryRoutes(o, clients)
	if err != nil {
		return nil, err
	}
	result.PerSecond, result.Latency = latencies.perSecond(), latencies.percentiles()
	if result.KilledSeconds, err = timeToLeave(clients[0], brokers[:deaths], true); err != nil {
		return nil, err
	}
	result.SilentSeconds, err = timeToLeave(clients[0], brokers[deaths:2*deaths], false)
	return result, err
}
