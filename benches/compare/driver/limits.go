package main

import (
	"context"
	"crypto/rand"
	"io"
	"net"
	"os"
	"os/signal"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const (
	mebibyte = 1 << 20
	// Small appends go round a small file, so that preparing it takes little time.
	smallFile, largeFile = 4 * mebibyte, 256 * mebibyte
)

type limitResult struct {
	PerSecond      float64     `json:"acked_per_second"`
	BytesPerSecond float64     `json:"bytes_per_second"`
	Latency        percentiles `json:"send_latency_us"`
	// At a fixed rate: when the first operation was due, and how long after its time each one ended.
	Start  float64 `json:"start_unix_seconds"`
	Delays []int64 `json:"delays_us"`
}

// repeat runs one operation at a time. Only the operation is timed, not the wake-up before it,
// which makes the limit the stricter. SIGTERM ends it early.
func repeat(o options, operation func() error) (any, error) {
	alarm, err := newAlarm()
	if err != nil {
		return nil, err
	}
	running, stop := signal.NotifyContext(context.Background(), unix.SIGTERM)
	defer stop()
	var delays []int64
	start := now()
	done := newMeter(start+o.warmup, start+o.warmup+o.duration)
	for count := int64(0); now() < done.to && running.Err() == nil; count++ {
		if o.rate > 0 {
			if err := alarm.sleepUntil(dueAt(start, count, o.rate)); err != nil {
				return nil, err
			}
		}
		began := now()
		if err := operation(); err != nil {
			return nil, err
		}
		done.record(began)
		if o.rate > 0 {
			delays = append(delays, (now() - dueAt(start, count, o.rate)).Microseconds())
		}
	}
	rate := done.perSecond()
	return limitResult{rate, rate * float64(o.size), done.percentiles(), unixSeconds(start), delays}, nil
}

// syncedAppend makes direct writes, each followed by fdatasync. The file has been written before,
// so no sync has metadata to commit: the disk's best case.
func syncedAppend(o options) (any, error) {
	path := filepath.Join(o.dir, "append.limit")
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|unix.O_DIRECT, 0o600)
	if err != nil {
		return nil, err
	}
	defer os.Remove(path)
	defer file.Close()
	// A mapping is aligned, as direct I/O requires.
	buffer, err := unix.Mmap(-1, 0, max(o.size, mebibyte), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return nil, err
	}
	rand.Read(buffer)
	length := smallFile
	if o.size >= mebibyte {
		length = largeFile
	}
	for range length / mebibyte {
		if _, err := file.Write(buffer[:mebibyte]); err != nil {
			return nil, err
		}
	}
	if err := file.Sync(); err != nil {
		return nil, err
	}
	position := 0
	return repeat(o, func() error {
		if _, err := file.WriteAt(buffer[:o.size], int64(position)); err != nil {
			return err
		}
		position = (position + o.size) % length
		return unix.Fdatasync(int(file.Fd()))
	})
}

func loopbackEcho(o options) (any, error) {
	near, far, err := blockingPair()
	if err != nil {
		return nil, err
	}
	go func() {
		message := make([]byte, o.size)
		for err := error(nil); err == nil; {
			if _, err = io.ReadFull(far, message); err == nil {
				_, err = far.Write(message)
			}
		}
	}()
	message := make([]byte, o.size)
	return repeat(o, func() error {
		if _, err := near.Write(message); err != nil {
			return err
		}
		_, err := io.ReadFull(near, message)
		return err
	})
}

// blockingPair gives both ends of a TCP connection in blocking mode. Each end then sleeps in the
// kernel as a process would; Go's poller would run both on one thread and skip the wake-ups.
func blockingPair() (near, far *os.File, err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, nil, err
	}
	defer listener.Close()
	dialled, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		return nil, nil, err
	}
	accepted, err := listener.Accept()
	if err != nil {
		return nil, nil, err
	}
	if near, err = blocking(dialled); err != nil {
		return nil, nil, err
	}
	far, err = blocking(accepted)
	return near, far, err
}

func blocking(connection net.Conn) (*os.File, error) {
	defer connection.Close()
	polled, err := connection.(*net.TCPConn).File()
	if err != nil {
		return nil, err
	}
	defer polled.Close()
	descriptor, err := unix.Dup(int(polled.Fd()))
	if err == nil {
		err = unix.SetNonblock(descriptor, false)
	}
	return os.NewFile(uintptr(descriptor), "socket"), err
}
