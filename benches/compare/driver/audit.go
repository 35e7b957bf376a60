package main

import (
	"encoding/binary"
	"hash/crc32"
	"time"
)

// A body starts with a checksum of the rest, its due time and its number.
const stampSize = 4 + 8 + 8

func stamp(body []byte, due time.Duration, number int64) {
	binary.LittleEndian.PutUint64(body[4:], uint64(due))
	binary.LittleEndian.PutUint64(body[12:], uint64(number))
	binary.LittleEndian.PutUint32(body, crc32.ChecksumIEEE(body[4:]))
}

func dueOf(body []byte) time.Duration {
	return time.Duration(binary.LittleEndian.Uint64(body[4:]))
}

func numberOf(body []byte) uint64 { return binary.LittleEndian.Uint64(body[12:]) }

// audit checks each delivery. It leaves order alone, since no broker promises one across producers.
type audit struct {
	seen                []uint64
	duplicated, corrupt int64
}

// accept tells whether the body is whole, and has not come before.
func (a *audit) accept(body []byte) bool {
	if len(body) < stampSize || binary.LittleEndian.Uint32(body) != crc32.ChecksumIEEE(body[4:]) {
		a.corrupt++
		return false
	}
	word, bit := numberOf(body)/64, uint64(1)<<(numberOf(body)%64)
	for uint64(len(a.seen)) <= word {
		a.seen = append(a.seen, 0)
	}
	if a.seen[word]&bit != 0 {
		a.duplicated++
		return false
	}
	a.seen[word] |= bit
	return true
}
