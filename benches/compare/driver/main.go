// The driver loads Kafka, NATS and any Remoting broker in one way, loads name servers, plays tenants, and measures the
// machine's own limits. Every command ends by itself and writes one JSON object.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"runtime/debug"
	"slices"
	"time"
)

// options carries ringmq-loadgen's flags under the same names, so one workload describes both.
type options struct {
	server, topic, dir                     string
	rate                                   float64 // Zero means as fast as the peer answers.
	size, topics, queues, consumers, batch int
	connections, replicas, brokers         int
	count, pid                             int
	toLimit                                bool
	warmup, duration                       time.Duration
}

var commands = map[string]func(options) (any, error){
	"kafka":    func(o options) (any, error) { return runLoad(o, &kafka{}) },
	"nats":     func(o options) (any, error) { return runLoad(o, &jetStream{}) },
	"remoting": func(o options) (any, error) { return runLoad(o, &remoting{}) },
	"routes":   loadNameServer,
	"append":   syncedAppend,
	"echo":     loopbackEcho,
}

// The cases of tenants.py.
var tenantCases = map[string]func(options) figures{
	"fill-timers":         fillTimers,
	"fill-unacknowledged": fillUnacknowledged,
	"fill-transactions":   fillTransactions,
	"fill-keys":           fillKeys,
	"others":              tryOthers,
	"hot-key":             queryBesideHotKey,
	"members":             joinOneGroup,
	"waiting-pops":        popBesideWaitingPops,
	"shuffled-timers":     releaseShuffledTimers,
	"groups":              makeGroups,
	"backlog":             makeBacklog,
	"quiet":               beQuietTenant,
	"noisy":               beNoisyTenants,
}

func main() {
	for name, run := range tenantCases {
		commands[name] = func(o options) (any, error) { return run(o), nil }
	}
	// The driver's own collections would count as the broker's latency.
	debug.SetGCPercent(400)
	must(run())
}

func run() error {
	if len(os.Args) < 2 || commands[os.Args[1]] == nil {
		return fmt.Errorf("name one of the commands %v", slices.Sorted(maps.Keys(commands)))
	}
	var o options
	flags := flag.NewFlagSet(os.Args[1], flag.ExitOnError)
	flags.StringVar(&o.server, "server", "", "host and port of the peer; for a NATS cluster, those of all servers, with commas")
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
	flags.IntVar(&o.connections, "producers", 16, "clients that send in turn, each on its own connection")
	flags.IntVar(&o.replicas, "replicas", 1, "copies of each topic of Kafka or NATS")
	flags.IntVar(&o.brokers, "brokers", 200, "simulated brokers that register with a name server")
	flags.IntVar(&o.consumers, "consumers", 1, "1 to read along, 0 not to")
	flags.IntVar(&o.batch, "batch", 1, "messages that fall due together, for one queue")
	flags.IntVar(&o.count, "count", 1000, "size of a tenant's case")
	flags.IntVar(&o.pid, "pid", 0, "the broker's process, whose CPU time a tenant's case measures")
	flags.BoolVar(&o.toLimit, "to-limit", false, "go on filling until the broker refuses")
	flags.DurationVar(&o.warmup, "warmup", time.Second, "load before measuring")
	flags.DurationVar(&o.duration, "duration", 4*time.Second, "measured time")
	path := flags.String("json", "/dev/stdout", "file for the result")
	if err := flags.Parse(os.Args[2:]); err != nil {
		return err
	}
	if min(o.size, o.topics, o.queues, o.connections, o.replicas, o.batch) < 1 || o.duration <= 0 {
		return fmt.Errorf("sizes, counts and the duration must be more than zero")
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
