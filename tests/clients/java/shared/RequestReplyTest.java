import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static support.Checks.assertRefused;
import static support.Checks.eventually;
import static support.Messages.body;
import static support.Messages.message;

import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.exception.RequestTimeoutException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.RequestCallback;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.message.Message;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import support.Admin;
import support.Alone;
import support.Clients;
import support.Code;
import support.Fixture;

class RequestReplyTest extends Fixture {
    private String topic;

    @BeforeEach
    void createTopic() throws Exception {
        topic = Admin.newTopic(1);
    }

    @Test
    void eachRequesterGetsItsOwnReply() throws Exception {
        startReplier();

        for (String name : List.of("alice", "bob")) {
            assertEquals("hello " + name, body(clients.producer().request(message(topic, name), Admin.TIMEOUT_MILLIS)));
        }
    }

    @Test
    void aReplyReachesACallback() throws Exception {
        startReplier();
        var reply = new CompletableFuture<Message>();

        producer().request(message(topic, "carol"), new RequestCallback() {
            @Override
            public void onSuccess(Message message) {
                // Some versions also report the request's own send here, with no message.
                if (message != null) {
                    reply.complete(message);
                }
            }

            @Override
            public void onException(Throwable failure) {
                reply.completeExceptionally(failure);
            }
        }, Admin.TIMEOUT_MILLIS);

        assertEquals("hello carol", body(reply.get()));
    }

    @Test
    @Alone
    void aReplyToARequesterThatHasLeftFails() throws Exception {
        var requester = clients.producer();
        assertThrows(RequestTimeoutException.class, () -> requester.request(message(topic, "impatient"), 3_000));
        requester.shutdown();

        Message reply = MessageUtil.createReplyMessage(stored(topic, 1).get(0), "late".getBytes(UTF_8));

        assertRefused(Code.ERROR, () -> producer().send(reply));
    }

    private void startReplier() throws Exception {
        DefaultMQProducer replier = clients.producer();
        var consumer = Clients.pushConsumer(group, topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (batch, context) -> {
            try {
                byte[] greeting = ("hello " + body(batch.get(0))).getBytes(UTF_8);
                // The request can overtake the heartbeat that introduces its sender.
                eventually(() -> replier.send(MessageUtil.createReplyMessage(batch.get(0), greeting)));
            } catch (InterruptedException shuttingDown) {
                Thread.currentThread().interrupt();
            }
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        clients.start(consumer);
    }
}
