package clients

import (
	"fmt"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

const (
	createUserCode = 3001
	createACLCode  = 3006
)

// allowed makes a user who may do one action on each of the resources.
func allowed(t *testing.T, action string, resources ...string) primitive.Credentials {
	t.Helper()
	user := primitive.Credentials{AccessKey: unique("user"), SecretKey: unique("secret")}
	body := fmt.Sprintf(`{"password":%q}`, user.SecretKey)
	equal(t, 0, call(t, createUserCode, map[string]string{"username": user.AccessKey}, body).Code)
	subject := "User:" + user.AccessKey
	for _, resource := range resources {
		rule := fmt.Sprintf(`{"resource":%q,"actions":[%q],"decision":"Allow"}`, resource, action)
		body := fmt.Sprintf(`{"subject":%q,"policies":[{"entries":[%s]}]}`, subject, rule)
		equal(t, 0, call(t, createACLCode, map[string]string{"subject": subject}, body).Code)
	}
	return user
}

func TestAccessLetsMessagesPassBetweenUsersWithRights(t *testing.T) {
	t.Parallel()
	topic, group := unique("topic"), unique("group")
	sender := newProducer(t, producer.WithCredentials(allowed(t, "Pub", "Topic:"+topic)))

	send(t, sender, message(topic, "single").WithKeys([]string{"größe"}))
	send(t, sender, message(topic, "batch-1"), message(topic, "batch-2"))
	reader := consumer.WithCredentials(allowed(t, "Sub", "Topic:"+topic, "Group:"+group))

	listen(t, group, topic, everything, reader).expect(t, "single", "batch-1", "batch-2")
	_, err := sender.SendSync(ctx, message(unique("other"), "lost"))
	failsWith(t, "has no permission", err)
}

func TestAccessIgnoresASecurityToken(t *testing.T) {
	t.Parallel()
	ringmqOnly(t, "it expects the token among what is signed, where Go leaves it out")
	topic := unique("topic")
	user := allowed(t, "Pub", "Topic:"+topic)
	user.SecurityToken = "token"

	send(t, newProducer(t, producer.WithCredentials(user)), message(topic, "kept"))
}

func TestAccessRefusesAWrongSecretAndNone(t *testing.T) {
	t.Parallel()
	ringmqOnly(t, "its name server gives routes to anyone")
	topic := unique("topic")
	user := allowed(t, "Pub", "Topic:"+topic)
	send(t, newProducer(t, producer.WithCredentials(user)), message(topic, "kept"))
	user.SecretKey = "guess"

	for _, credentials := range []primitive.Credentials{user, {}} {
		_, err := newProducer(t, producer.WithCredentials(credentials)).SendSync(ctx, message(topic, "lost"))
		failsWith(t, "route info not found", err)
	}
}
