package clients

import (
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// outcomeByBody settles a transaction as its message says, at once or when checked.
type outcomeByBody struct{}

func (outcomeByBody) ExecuteLocalTransaction(half *primitive.Message) primitive.LocalTransactionState {
	switch string(half.Body) {
	case "commit":
		return primitive.CommitMessageState
	case "roll back":
		return primitive.RollbackMessageState
	default:
		return primitive.UnknowState
	}
}

func (outcomeByBody) CheckLocalTransaction(half *primitive.MessageExt) primitive.LocalTransactionState {
	if string(half.Body) == "commit when checked" {
		return primitive.CommitMessageState
	}
	return primitive.RollbackMessageState
}

func TestTransactionsDeliverOnlyWhatIsCommitted(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, 1)
	client, err := rocketmq.NewTransactionProducer(outcomeByBody{}, producerOptions()...)
	check(t, err)
	check(t, client.Start())
	t.Cleanup(func() { check(t, client.Shutdown()) })

	for _, body := range []string{"roll back", "roll back when checked", "commit", "commit when checked"} {
		_, err := client.SendMessageInTransaction(ctx, message(topic, body))
		check(t, err)
	}

	equal(t, []string{"commit", "commit when checked"}, bodies(stored(t, topic, 2)))
}
