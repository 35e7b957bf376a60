import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static support.Checks.assertBetween;
import static support.Messages.bodies;
import static support.Messages.message;
import static support.Messages.numbered;
import static support.Messages.tagged;
import static support.Names.queue;

import java.util.List;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Test;
import support.Admin;
import support.Alone;
import support.Broker;
import support.Crash;
import support.Fixture;
import support.RingmqOnly;

@Alone
class DelayLevelTest extends Fixture {
    @Test
    void messagesEnterTheirQueueWhenTheirLevelIsDue() throws Exception {
        String topic = Admin.newTopic(2);
        send(delayed(topic, 18, "two hours"), 1);
        SendResult slow = send(delayed(topic, 2, "five seconds"), 1);
        send(message(topic, "at once"), 1);
        send(delayed(topic, 1, "one second"), 1);

        List<MessageExt> read = stored(queue(topic, 1), 3);

        assertEquals(List.of("at once", "one second", "five seconds"), bodies(read));
        assertBetween(1_000, 5_000, waited(read.get(1)));
        assertBetween(5_000, 10_000, waited(read.get(2)));
        assertEquals(slow.getMsgId(), read.get(2).getMsgId());
        assertEquals("tag", read.get(2).getTags());
        assertEquals(List.of(0, 1, 2), read.stream().map(MessageExt::getDelayTimeLevel).toList());
    }

    @Test
    void messagesOfOneLevelKeepTheirOrder() throws Exception {
        String topic = Admin.newTopic(1);

        for (String body : numbered("m", 30)) {
            send(delayed(topic, 1, body));
        }

        assertEquals(numbered("m", 30), bodies(stored(topic, 30)));
    }

    @Test
    @RingmqOnly("RocketMQ applies the level that the message still has")
    void aMessageThatIsSentOnWaitsOnlyIfItsLevelIsSetAgain() throws Exception {
        String topic = Admin.newTopic(1);
        String next = Admin.newTopic(1);
        send(delayed(topic, 1, "late"));
        MessageExt consumed = stored(topic, 1).get(0);
        consumed.setTopic(next);

        send(consumed);
        assertEquals(1, end(queue(next, 0)));
        consumed.setDelayTimeLevel(1);
        send(consumed);

        assertTrue(waited(stored(next, 2).get(1)) >= 1_000);
    }

    @Crash
    void aRestartNeitherLosesNorRepeatsADelayedMessage() throws Exception {
        String topic = Admin.newTopic(1);
        send(delayed(topic, 1, "released"));
        stored(topic, 1);
        send(delayed(topic, 2, "waiting"));

        Broker.killAndRestart();

        List<MessageExt> read = stored(topic, 2);
        assertEquals(List.of("released", "waiting"), bodies(read));
        assertTrue(waited(read.get(1)) >= 5_000);
    }

    private static Message delayed(String topic, int level, String body) {
        Message message = tagged(topic, "tag", body);
        message.setDelayTimeLevel(level);
        return message;
    }

    private static long waited(MessageExt message) {
        return message.getStoreTimestamp() - message.getBornTimestamp();
    }
}
