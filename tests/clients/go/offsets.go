package clients

import (
	"encoding/binary"
	"encoding/json"
	"io"
	"net"
	"testing"
	"time"
)

const queryOffsetCode = 14

// committedOffset asks for the group's offset in the topic's first queue; it is "" for none.
// The client's API reports only what the client itself remembers, so this frames the request.
func committedOffset(t *testing.T, group, topic string) string {
	t.Helper()
	header, err := json.Marshal(map[string]any{
		"code": queryOffsetCode, "language": "GO", "version": 317, "opaque": 1, "flag": 0,
		"extFields": map[string]string{"consumerGroup": group, "topic": topic, "queueId": "0"},
	})
	check(t, err)
	broker, err := net.Dial("tcp", brokerAddress)
	check(t, err)
	defer broker.Close()
	check(t, broker.SetDeadline(time.Now().Add(patience)))

	check(t, binary.Write(broker, binary.BigEndian, []int32{int32(4 + len(header)), int32(len(header))}))
	_, err = broker.Write(header)
	check(t, err)

	var lengths struct{ Frame, Header int32 }
	check(t, binary.Read(broker, binary.BigEndian, &lengths))
	var response struct{ ExtFields map[string]string }
	check(t, json.NewDecoder(io.LimitReader(broker, int64(lengths.Header))).Decode(&response))
	return response.ExtFields["offset"]
}
