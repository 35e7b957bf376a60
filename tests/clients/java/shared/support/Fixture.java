package support;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static support.Checks.awaitEquals;
import static support.Checks.eventually;
import static support.Messages.message;
import static support.Names.queue;
import static support.Names.unique;

import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.LongStream;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.AfterEach;

/** The base of every test class: clients, and short ways to fill and read queues. */
public abstract class Fixture {
    protected final Clients clients = new Clients();
    protected final String group = unique("group");

    private DefaultMQProducer producer;
    private DefaultMQPullConsumer reader;

    protected Fixture() {}

    @AfterEach
    final void shutDownClients() {
        clients.shutDown();
    }

    protected final DefaultMQProducer producer() throws MQClientException {
        if (producer == null) {
            producer = clients.producer();
        }
        return producer;
    }

    /** Sends to the topic's first queue. */
    protected final SendResult send(Message message) throws Exception {
        return send(message, 0);
    }

    protected final SendResult send(Message message, int queueId) throws Exception {
        SendResult result = producer().send(message, queue(message.getTopic(), queueId));
        assertEquals(SendStatus.SEND_OK, result.getSendStatus());
        return result;
    }

    /** Deals the bodies out over the topic's first queues, and waits until they can be read. */
    protected final List<String> fill(String topic, int queues, List<String> bodies) throws Exception {
        for (int i = 0; i < bodies.size(); i++) {
            SendResult sent = send(message(topic, bodies.get(i)), i % queues);
            if (i == bodies.size() - 1) {
                eventually(() -> assertTrue(end(sent.getMessageQueue()) > sent.getQueueOffset()));
            }
        }
        return bodies;
    }

    /** One past the queue's last offset. */
    protected static long end(MessageQueue queue) throws Exception {
        return Admin.protocol().getMaxOffset(Broker.ADDRESS, queue, Admin.TIMEOUT_MILLIS);
    }

    /** Waits until the topic's first queue holds exactly this many messages, and reads them. */
    protected final List<MessageExt> stored(String topic, int count) throws Exception {
        return stored(queue(topic, 0), count);
    }

    protected final List<MessageExt> stored(MessageQueue queue, int count) throws Exception {
        eventually(() -> Admin.route(queue.getTopic()));
        awaitEquals((long) count, () -> end(queue));
        if (reader == null) {
            reader = clients.puller(Admin.newGroup());
        }
        var messages = new ArrayList<MessageExt>();
        while (messages.size() < count) {
            PullResult result = reader.pull(queue, "*", messages.size(), 32);
            assertEquals(PullStatus.FOUND, result.getPullStatus());
            assertFalse(result.getMsgFoundList().isEmpty(), "the client could not decode a record");
            messages.addAll(result.getMsgFoundList());
        }
        assertEquals(LongStream.range(0, count).boxed().toList(),
                messages.stream().map(MessageExt::getQueueOffset).toList());
        return messages;
    }

    /** The ids of the topic's queues that a push consumer is reading. */
    protected static Set<Integer> assignment(DefaultMQPushConsumer consumer, String topic) {
        return consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable().keySet().stream()
                .filter(queue -> queue.getTopic().equals(topic))
                .map(MessageQueue::getQueueId)
                .collect(Collectors.toSet());
    }

    /** A time after all that has happened, and before all that will. */
    protected static long instantBetween() throws InterruptedException {
        Thread.sleep(20);
        long instant = System.currentTimeMillis();
        Thread.sleep(20);
        return instant;
    }
}
