import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static support.Checks.awaitEquals;
import static support.Messages.bodies;
import static support.Messages.message;
import static support.Names.deadLetterTopic;
import static support.Names.queue;
import static support.Names.unique;

import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Test;
import support.Admin;
import support.Broker;
import support.Crash;
import support.Fixture;
import support.RingmqOnly;

/** Sending one Message object twice repeats its unique key, as the client's own retry does. */
class DedupTest extends Fixture {
    private static final String NO_SUCH_FEATURE = "RocketMQ has no de-duplication";

    @Test
    void aTopicKeepsRepeatsByDefault() throws Exception {
        Message message = message(Admin.newTopic(1), "twice");

        send(message);
        send(message);

        assertEquals(List.of("twice", "twice"), bodies(stored(message.getTopic(), 2)));
    }

    @Test
    @RingmqOnly(NO_SUCH_FEATURE)
    void aRepeatToAnyQueueGetsTheFirstAnswer() throws Exception {
        String topic = topicWithWindow("60s");
        Message message = message(topic, "once");
        SendResult first = send(message, 0);

        assertEquals(answer(first), answer(send(message, 0)));
        assertEquals(answer(first), answer(send(message, 1)));

        assertEquals(1, send(message(topic, "once"), 0).getQueueOffset());
        assertEquals(0, end(queue(topic, 1)));
    }

    @Test
    @RingmqOnly(NO_SUCH_FEATURE)
    void aReusedMessageWithANewBodyIsAnotherMessage() throws Exception {
        Message message = message(topicWithWindow("60s"), "first");
        send(message);

        message.setBody("second".getBytes(UTF_8));
        send(message);
        send(message);

        assertEquals(List.of("first", "second"), bodies(stored(message.getTopic(), 2)));
    }

    @Test
    @RingmqOnly(NO_SUCH_FEATURE)
    void aRepeatAfterTheWindowIsStored() throws Exception {
        Message message = message(topicWithWindow("2s"), "again");
        send(message);

        awaitEquals(1L, () -> send(message).getQueueOffset());

        List<MessageExt> read = stored(message.getTopic(), 2);
        assertTrue(read.get(1).getStoreTimestamp() - read.get(0).getStoreTimestamp() >= 1_900);
    }

    @Test
    @RingmqOnly(NO_SUCH_FEATURE)
    void aReplayedDeadLetterGetsThroughWithItsUniqueKey() throws Exception {
        String topic = topicWithWindow("60s");
        SendResult first = send(message(topic, "poison"));
        String consumers = Admin.newGroup();
        Admin.protocol().consumerSendMessageBack(
                Broker.ADDRESS, Broker.NAME, stored(topic, 1).get(0), consumers, -1, Admin.TIMEOUT_MILLIS, 16);
        MessageExt dead = stored(deadLetterTopic(consumers), 1).get(0);

        dead.setTopic(topic);
        send(dead);

        assertEquals(first.getMsgId(), stored(topic, 2).get(1).getMsgId());
    }

    @Crash
    @RingmqOnly(NO_SUCH_FEATURE)
    void aRepeatAfterARestartGetsTheFirstAnswer() throws Exception {
        Message message = message(topicWithWindow("60s"), "once");
        SendResult first = send(message);

        Broker.killAndRestart();

        assertEquals(answer(first), answer(send(message)));
        assertEquals(List.of("once"), bodies(stored(message.getTopic(), 1)));
    }

    private static String topicWithWindow(String window) throws Exception {
        var config = new TopicConfig(unique("topic"), 2, 2, Admin.READ | Admin.WRITE);
        config.setAttributes(Map.of("+dedup.window", window));
        Admin.putTopic(config);
        return config.getTopicName();
    }

    private static List<Object> answer(SendResult result) {
        return List.of(result.getOffsetMsgId(), result.getMessageQueue(), result.getQueueOffset());
    }
}
