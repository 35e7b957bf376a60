package clients

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

const updateStaticTopicCode = 513

func TestStaticTopicIsRefusedWithTheReason(t *testing.T) {
	t.Parallel()
	if os.Getenv("RUN_RINGMQ_ONLY") != "true" {
		t.Skip("RocketMQ lets this client take physical queues for logic ones")
	}
	topic := unique("topic")
	fields := map[string]string{"topic": topic, "readQueueNums": "1", "writeQueueNums": "1", "perm": "6"}
	link := fmt.Sprintf(`{"gen":0,"bname":%q,"queueId":0,"logicOffset":0,"startOffset":0,"endOffset":-1}`, brokerName)
	mapping := fmt.Sprintf(`{"topic":%q,"bname":%q,"epoch":1,"totalQueues":1,"scope":"__global__","hostedQueues":{"0":[%s]}}`,
		topic, brokerName, link)
	equal(t, 0, call(t, updateStaticTopicCode, fields, mapping).Code)

	_, err := newPuller(t, unique("group"), topic).PullFrom(ctx, queue(topic, 0), 0, 1)

	if err == nil || !strings.Contains(err.Error(), "does not know logic queues") {
		t.Fatalf("the pull ended with %v", err)
	}
}
