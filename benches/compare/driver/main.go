// The driver loads the peers that ringmq-loadgen cannot speak to, and
// measures the machine's own limits. Every command ends by itself and writes one JSON object.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"time"
)

// options carries ringmq-loadgen's flags under the same names, so one workload describes both.
type options struct {
	server, topic, dir                     string
	rate                                   float64 // Zero means as fast as the peer answers.
	size, topics, queues, consumers, batch int
	keep                                   bool
	warmup, duration                       time.Duration
}

var commands = map[string]func(options) (any, error){
	"kafka":  func(o options) (any, error) { return runLoad(o, &kafka{}) },
	"nats":   func(o options) (any, error) { return runLoad(o, &jetStream{}) },
	"append": syncedAppend,
	"echo":   loopbackEcho,
	"stream": loopbackStream,
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "driver:", err)
		os.Exit(1)
	}
}

func run() error {
	if len(os.Args) < 2 || commands[os.Args[1]] == nil {
		return fmt.Errorf("name a command: kafka, nats, append, echo or stream")
	}
	var o options
	flags := flag.NewFlagSet(os.Args[1], flag.ExitOnError)
	flags.StringVar(&o.server, "server", "", "host and port of the peer")
	flags.StringVar(&o.topic, "topic-prefix", "bench", "prefix of the topics' names")
	flags.StringVar(&o.dir, "dir", ".", "folder on the disk to measure")
	flags.Func("rate", "messages a second, or max", func(text string) (err error) {
		if text != "max" {
			_, err = fmt.Sscan(text, &o.rate)
		}
		return err
	})
	flags.IntVar(&o.size, "size", 1024, "bytes in a message")
	flags.IntVar(&o.topics, "topics", 1, "number of topics")
	flags.IntVar(&o.queues, "queues", 16, "queues in each topic")
	flags.IntVar(&o.consumers, "consumers", 1, "1 to read along, 0 not to")
	flags.IntVar(&o.batch, "batch", 1, "messages that fall due together, for one queue")
	flags.DurationVar(&o.warmup, "warmup", time.Second, "load before measuring")
	flags.DurationVar(&o.duration, "duration", 4*time.Second, "measured time")
	flags.BoolVar(&o.keep, "keep", false, "do not delete the topics afterwards")
	path := flags.String("json", "/dev/stdout", "file for the result")
	if err := flags.Parse(os.Args[2:]); err != nil {
		return err
	}
	result, err := commands[os.Args[1]](o)
	if err != nil {
		return err
	}
	text, err := json.Marshal(result)
	if err != nil {
		return err
	}
	return os.WriteFile(*path, text, 0o644)
}
