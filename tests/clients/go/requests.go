package clients

import (
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"testing"
	"time"
)

const queryOffsetCode = 14

type response struct {
	Code      int
	ExtFields map[string]string
}

// committedOffset asks for the group's offset in the topic's first queue; it is "" for none.
// The client's API reports only what the client itself remembers.
func committedOffset(t *testing.T, group, topic string) string {
	t.Helper()
	fields := map[string]string{"consumerGroup": group, "topic": topic, "queueId": "0"}
	return call(t, queryOffsetCode, fields, "").ExtFields["offset"]
}

// signAsAdmin does nothing where the broker has no access control.
func signAsAdmin(fields map[string]string, body string) {
	if secret := os.Getenv("ADMIN_SECRET"); secret != "" {
		fields["AccessKey"] = "admin"
		mac := hmac.New(sha1.New, []byte(secret))
		for _, name := range slices.Sorted(maps.Keys(fields)) {
			mac.Write([]byte(fields[name]))
		}
		mac.Write([]byte(body))
		fields["Signature"] = base64.StdEncoding.EncodeToString(mac.Sum(nil))
	}
}

// call frames a request for which the client has no method.
func call(t *testing.T, code int, fields map[string]string, body string) response {
	t.Helper()
	signAsAdmin(fields, body)
	header, err := json.Marshal(map[string]any{
		"code": code, "language": "GO", "version": 317, "opaque": 1, "flag": 0, "extFields": fields,
	})
	check(t, err)
	broker, err := net.Dial("tcp", brokerAddress)
	check(t, err)
	defer broker.Close()
	check(t, broker.SetDeadline(time.Now().Add(patience)))

	check(t, binary.Write(broker, binary.BigEndian, []int32{int32(4 + len(header) + len(body)), int32(len(header))}))
	_, err = broker.Write(append(header, body...))
	check(t, err)

	var lengths struct{ Frame, Header int32 }
	check(t, binary.Read(broker, binary.BigEndian, &lengths))
	var answer response
	check(t, json.NewDecoder(io.LimitReader(broker, int64(lengths.Header))).Decode(&answer))
	return answer
}
