package main

import (
	"sync"
	"sync/atomic"
	"time"

	hdr "github.com/HdrHistogram/hdrhistogram-go"
)

const longestLatency = 5 * time.Minute

// meter counts one kind of event. A latency belongs to the measured time if its message was due in
// it, however late it ends; the rate counts only the events that happen in it.
type meter struct {
	from, to time.Duration
	total    atomic.Int64

	lock      sync.Mutex
	inTime    int64
	latencies *hdr.Histogram
}

type percentiles struct {
	P50  int64 `json:"p50"`
	P99  int64 `json:"p99"`
	P999 int64 `json:"p999"`
	Max  int64 `json:"max"`
}

func newMeter(from, to time.Duration) *meter {
	return &meter{from: from, to: to, latencies: hdr.New(1, longestLatency.Microseconds(), 3)}
}

func (m *meter) record(due time.Duration) {
	at := now()
	m.lock.Lock()
	if m.from <= at && at < m.to {
		m.inTime++
	}
	if due >= m.from {
		_ = m.latencies.RecordValue(min(at-due, longestLatency).Microseconds()) // In range.
	}
	m.lock.Unlock()
	m.total.Add(1)
}

func (m *meter) perSecond() float64 {
	m.lock.Lock()
	defer m.lock.Unlock()
	return float64(m.inTime) / (m.to - m.from).Seconds()
}

func (m *meter) percentiles() percentiles {
	m.lock.Lock()
	defer m.lock.Unlock()
	at := m.latencies.ValueAtQuantile
	return percentiles{at(50), at(99), at(99.9), m.latencies.Max()}
}
