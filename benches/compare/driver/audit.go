package main

import (
	"encoding/binary"
	"hash/crc32"
	"time"
)

// A body starts with a checksum of the rest, its due time, its queue and its place in that queue.
const stampSize = 4 + 8 + 4 + 8

func stamp(body []byte, due time.Duration, queue int, sequence int64) {
	binary.LittleEndian.PutUint64(body[4:], uint64(due))
	binary.LittleEndian.PutUint32(body[12:], uint32(queue))
	binary.LittleEndian.PutUint64(body[16:], uint64(sequence))
	binary.LittleEndian.PutUint32(body, crc32.ChecksumIEEE(body[4:]))
}

func dueOf(body []byte) time.Duration {
	return time.Duration(binary.LittleEndian.Uint64(body[4:]))
}

// audit checks each delivery, so that this driver does the same work a message as ringmq-loadgen.
type audit struct {
	next                           []int64
	duplicated, reordered, corrupt int64
}

// accept tells whether the body is whole and comes later than all others of its queue.
func (a *audit) accept(body []byte) bool {
	if len(body) < stampSize || binary.LittleEndian.Uint32(body) != crc32.ChecksumIEEE(body[4:]) {
		a.corrupt++
		return false
	}
	next := &a.next[binary.LittleEndian.Uint32(body[12:])]
	switch sequence := int64(binary.LittleEndian.Uint64(body[16:])); {
	case sequence >= *next:
		*next = sequence + 1
		return true
	case sequence == *next-1:
		a.duplicated++
	default:
		a.reordered++
	}
	return false
}
