package main

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

var started = time.Now()

// now is the monotonic time since the driver started. Messages carry their due time in this form.
func now() time.Duration { return time.Since(started) }

// unixSeconds gives the wall time of a moment, so that the caller can match its own readings.
func unixSeconds(moment time.Duration) float64 {
	return float64(started.Add(moment).UnixMicro()) / 1e6
}

// alarm sleeps on a timerfd. time.Sleep rounds an idle wait up to a millisecond, and since latency
// counts from the due time, that would be charged to the peer.
type alarm struct {
	descriptor int
	file       *os.File
}

func newAlarm() (alarm, error) {
	descriptor, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK)
	return alarm{descriptor, os.NewFile(uintptr(descriptor), "timer")}, err
}

func (a alarm) sleepUntil(due time.Duration) error {
	wait := due - now()
	if wait <= 0 {
		return nil
	}
	timer := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(wait))}
	if err := unix.TimerfdSettime(a.descriptor, 0, &timer, nil); err != nil {
		return err
	}
	var expirations [8]byte
	_, err := a.file.Read(expirations[:])
	return err
}

// dueAt gives the time at which the load has reached count at the given rate.
func dueAt(start time.Duration, count int64, rate float64) time.Duration {
	return start + time.Duration(float64(count)/rate*float64(time.Second))
}
