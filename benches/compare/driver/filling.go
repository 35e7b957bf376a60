package main

import (
	"fmt"
	"math"
	"math/rand/v2"
)

// These cases have one tenant take o.count of a shared limit. With o.toLimit it goes on until it is refused.

var smallBody = []byte("sixteen bytes...")

// fill gives the cost of the first o.count units. take makes up to so many, and says how many it has made.
func fill(o options, take func(count int) int) figures {
	var held int
	micros := brokerMicros(o, func() { held = take(o.count) })
	if held < o.count {
		must(fmt.Errorf("refused after %d of %d", held, o.count))
	}
	result := figures{"micros": micros / float64(held)}
	if o.toLimit {
		result["held"] = float64(held + take(math.MaxInt32))
	}
	return result
}

func fillBySending(o options, attributes string, properties func() []any) figures {
	hog := connect(o)
	hog.create("hog", 8, attributes)
	return fill(o, func(count int) (stored int) {
		hog.pipeline(count, pipelined,
			func(number int) request { return sending("hog", number%8, smallBody, properties()...) },
			func(answer reply) bool {
				if answer.code() == responseSuccess {
					stored++
				}
				return answer.code() == responseSuccess
			})
		return stored
	})
}

const keepsKeys = "+dedup.window=1h"

func fillTimers(o options) figures {
	return fillBySending(o, "", func() []any { return []any{"TIMER_DELAY_MS", 3_600_000 + rand.IntN(86_400_000)} })
}

func fillTransactions(o options) figures {
	return fillBySending(o, "", func() []any { return []any{"TRAN_MSG", true, "PGROUP", "gone"} })
}

func fillKeys(o options) figures {
	return fillBySending(o, keepsKeys, func() []any { return nil })
}

// fillUnacknowledged has eight groups pop in turn, and never acknowledge.
func fillUnacknowledged(o options) figures {
	hog := connect(o)
	hog.create("hog", 8, "")
	hog.pipeline(o.count/4, pipelined, func(number int) request { return sending("hog", number%8, smallBody) }, succeeds)
	return fill(o, func(count int) (popped int) {
		for groups := 0; popped < count && groups < 8; {
			groups = 0
			for group := range 8 {
				hog.pipeline(16, 1, func(int) request { return popping(fmt.Sprint("stuck-", group), "hog", -1, 0) },
					func(answer reply) bool {
						if answer.code() == responsePopFull {
							groups++
							return false
						}
						for range answer.mustSucceed().records {
							popped++
						}
						return true
					})
			}
		}
		return popped
	})
}

// tryOthers fails unless another tenant can take a little of each limit.
func tryOthers(o options) figures {
	other := connect(o)
	other.create("other", 1, keepsKeys)
	for _, properties := range [][]any{{"TIMER_DELAY_SEC", 3600}, {"TRAN_MSG", true, "PGROUP", "alive"}, nil} {
		other.pipeline(1_000, pipelined, func(int) request { return sending("other", 0, smallBody, properties...) }, succeeds)
	}
	other.pipeline(20, 1, func(int) request { return popping("working", "other", -1, 0) }, succeeds)
	return figures{}
}
