package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"strconv"
	"sync"
)

const longestFrame = 32 << 20

var errMalformed = errors.New("the broker sent a malformed frame")

// reply is valid only until its handler returns.
type reply struct{ header, body []byte }

// number finds a whole number in the JSON header, quoted or not, or gives -1. Quotes inside JSON
// strings are escaped, so only a name can match.
func (r reply) number(quotedName string) int64 {
	_, rest, _ := bytes.Cut(r.header, []byte(quotedName))
	rest = bytes.TrimLeft(rest, `:"`)
	end := max(0, bytes.IndexAny(rest, `",}`))
	value, err := strconv.ParseInt(string(rest[:end]), 10, 64)
	if err != nil {
		return -1
	}
	return value
}

// connection carries Remoting requests with JSON headers. Like the clients of Kafka and NATS, it
// writes from a goroutine of its own, so requests that pile up share a system call.
type connection struct {
	socket net.Conn
	wake   chan struct{}

	lock     sync.Mutex
	out      []byte
	opaque   int64
	handlers map[int64]func(reply, error)
	failure  error
}

func dial(address string) (*connection, error) {
	socket, err := net.DialTimeout("tcp", address, adminLimit)
	if err != nil {
		return nil, err
	}
	c := &connection{socket: socket, wake: make(chan struct{}, 1), handlers: map[int64]func(reply, error){}}
	go func() { c.fail(c.write()) }()
	go func() { c.fail(c.read()) }()
	return c, nil
}

// request calls handle once. The fields are the members of a JSON object.
func (c *connection) request(code int, fields, body []byte, handle func(reply, error)) {
	c.lock.Lock()
	if failure := c.failure; failure != nil {
		c.lock.Unlock()
		handle(reply{}, failure)
		return
	}
	c.opaque++
	c.handlers[c.opaque] = handle
	start := len(c.out)
	out := append(c.out, "\x00\x00\x00\x00\x00\x00\x00\x00"+`{"code":`...)
	out = append(strconv.AppendInt(out, int64(code), 10), `,"extFields":{`...)
	out = append(append(out, fields...), `},"flag":0,"language":"JAVA","opaque":`...)
	out = append(strconv.AppendInt(out, c.opaque, 10), `,"serializeTypeCurrentRPC":"JSON","version":475}`...)
	binary.BigEndian.PutUint32(out[start+4:], uint32(len(out)-start-8))
	c.out = append(out, body...)
	binary.BigEndian.PutUint32(c.out[start:], uint32(len(c.out)-start-4))
	c.lock.Unlock()
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *connection) write() error {
	var out []byte
	for {
		<-c.wake
		c.lock.Lock()
		out, c.out = c.out, out[:0]
		c.lock.Unlock()
		if len(out) == 0 {
			continue
		}
		if _, err := c.socket.Write(out); err != nil {
			return err
		}
	}
}

func (c *connection) read() error {
	in := bufio.NewReaderSize(c.socket, 64<<10)
	var prefix [8]byte
	var frame []byte
	for {
		if _, err := io.ReadFull(in, prefix[:]); err != nil {
			return err
		}
		length, headerLength := int(binary.BigEndian.Uint32(prefix[:]))-4, int(binary.BigEndian.Uint32(prefix[4:]))
		if length > longestFrame || headerLength > length {
			return errMalformed
		}
		frame = slices.Grow(frame[:0], length)[:length]
		if _, err := io.ReadFull(in, frame); err != nil {
			return err
		}
		answer := reply{frame[:headerLength], frame[headerLength:]}
		if isResponse := answer.number(`"flag"`)&1 == 1; !isResponse {
			continue
		}
		opaque := answer.number(`"opaque"`)
		c.lock.Lock()
		handle := c.handlers[opaque]
		delete(c.handlers, opaque)
		c.lock.Unlock()
		if handle != nil {
			handle(answer, nil)
		}
	}
}

func (c *connection) fail(cause error) {
	c.lock.Lock()
	handlers := c.handlers
	c.failure, c.handlers = cause, nil
	c.lock.Unlock()
	for _, handle := range handlers {
		handle(reply{}, cause)
	}
}
