import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertNull;
import static support.Checks.assertBetween;
import static support.Checks.assertRefused;
import static support.Messages.bodies;
import static support.Messages.message;
import static support.Messages.numbered;

import java.time.Duration;
import java.util.List;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import support.Admin;
import support.Alone;
import support.Broker;
import support.Code;
import support.Crash;
import support.Fixture;
import support.RingmqOnly;

@Alone
class TimerTest extends Fixture {
    private String topic;

    @BeforeEach
    void createTopic() throws Exception {
        topic = Admin.newTopic(1);
    }

    @Test
    void timersFireInTheOrderOfTheirTimesHoweverTheyAreGiven() throws Exception {
        Message inSeconds = message(topic, "third");
        inSeconds.setDelayTimeSec(7);
        Message inMillis = message(topic, "second");
        inMillis.setDelayTimeMs(4_500);

        send(dueIn(Duration.ofHours(1), "not yet"));
        send(inSeconds);
        send(inMillis);
        send(dueIn(Duration.ofSeconds(2), "first"));

        assertEquals(List.of("first", "second", "third"), bodies(stored(topic, 3)));
    }

    @Test
    void aDeliveredMessageThatIsSentOnDoesNotWaitAgain() throws Exception {
        Message timed = message(topic, "late");
        timed.setDelayTimeSec(2);
        send(timed);

        assertNull(send(stored(topic, 1).get(0)).getRecallHandle());

        assertEquals(List.of("late", "late"), bodies(stored(topic, 2)));
    }

    @Test
    void aTimeInThePastIsAnOrdinarySend() throws Exception {
        send(dueIn(Duration.ofMinutes(-1), "overdue"));

        assertEquals(1, send(message(topic, "next")).getQueueOffset());
    }

    @Test
    @RingmqOnly("RocketMQ rounds times down to the second, and releases each second's messages in any order")
    void timersOfOneTimeAreNeverEarlyAndKeepTheirOrder() throws Exception {
        long due = System.currentTimeMillis() + 3_000;
        for (String body : numbered("m", 30)) {
            send(dueAt(due, body));
        }

        List<MessageExt> read = stored(topic, 30);

        assertEquals(numbered("m", 30), bodies(read));
        assertBetween(due, System.currentTimeMillis(), read.get(0).getStoreTimestamp());
    }

    @Test
    @RingmqOnly("RocketMQ takes timers only three days ahead")
    void aTimerMayLieMonthsAhead() throws Exception {
        assertNotNull(send(dueIn(Duration.ofDays(364), "next year")).getRecallHandle());

        assertEquals(0, send(message(topic, "now")).getQueueOffset());
    }

    @Test
    void aTimerBeyondTheLimitIsRefused() {
        assertRefused(Code.ILLEGAL_MESSAGE, () -> send(dueIn(Duration.ofDays(366), "too late")));
    }

    @Test
    void aRecalledMessageNeverArrives() throws Exception {
        SendResult sent = send(dueIn(Duration.ofSeconds(5), "recalled"));
        send(dueIn(Duration.ofSeconds(7), "kept"));

        assertEquals(sent.getMsgId(), producer().recallMessage(topic, sent.getRecallHandle()));

        assertEquals(List.of("kept"), bodies(stored(topic, 1)));
    }

    @Test
    void aReleasedMessageCannotBeRecalled() throws Exception {
        SendResult sent = send(dueIn(Duration.ofSeconds(3), "gone"));
        send(dueIn(Duration.ofSeconds(5), "later"));
        stored(topic, 2);

        assertRefused(Code.ILLEGAL_OPERATION, () -> producer().recallMessage(topic, sent.getRecallHandle()));
    }

    @Crash
    void timersAndRecallsSurviveARestart() throws Exception {
        send(dueIn(Duration.ofSeconds(1), "released"));
        stored(topic, 1);
        SendResult recalled = send(dueIn(Duration.ofSeconds(3), "recalled"));
        producer().recallMessage(topic, recalled.getRecallHandle());
        send(dueIn(Duration.ofSeconds(5), "waiting"));

        Broker.killAndRestart();

        assertEquals(List.of("released", "waiting"), bodies(stored(topic, 2)));
    }

    private Message dueIn(Duration delay, String body) throws Exception {
        // Starting the producer must not eat into the delay.
        producer();
        return dueAt(System.currentTimeMillis() + delay.toMillis(), body);
    }

    private Message dueAt(long time, String body) {
        Message message = message(topic, body);
        message.setDeliverTimeMs(time);
        return message;
    }
}
