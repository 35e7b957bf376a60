// Drives the Go client of rocketmq-clients, as ../README.md describes.
package main

import (
	"encoding/json"
	"log"
	"net"
	"os"
	"sync"
)

type command struct {
	Number                                             int
	Command, Client, Address, User, Secret, ID, Handle string
	Group, Filter, Namespace                           string
	Topics                                             []string
	SQL                                                bool
	Seconds                                            int
	Message                                            message
}

var (
	output  *json.Encoder
	writing sync.Mutex
)

func write(line map[string]any) {
	writing.Lock()
	defer writing.Unlock()
	if err := output.Encode(line); err != nil {
		log.Fatal(err)
	}
}

func answer(c command) {
	if result, err := run(c); err != nil {
		write(map[string]any{"number": c.Number, "error": err.Error()})
	} else {
		write(map[string]any{"number": c.Number, "result": result})
	}
}

func main() {
	tests, err := net.Dial("tcp", "127.0.0.1:"+os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	output = json.NewEncoder(tests)
	for input := json.NewDecoder(tests); input.More(); {
		var c command
		if err := input.Decode(&c); err != nil {
			log.Fatal(err)
		}
		go answer(c)
	}
}
