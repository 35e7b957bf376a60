import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static support.Checks.awaitEquals;
import static support.Checks.eventually;
import static support.Messages.bodies;
import static support.Messages.numbered;
import static support.Messages.sorted;
import static support.Messages.tagged;
import static support.Names.queue;

import java.util.ArrayList;
import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;
import support.Admin;
import support.Fixture;

class LitePullTest extends Fixture {
    @Test
    void aSubscriberPollsEveryQueue() throws Exception {
        String topic = Admin.newTopic(4);
        List<String> sent = fill(topic, 4, numbered("m", 40));
        var consumer = newConsumer();
        consumer.subscribe(topic, "*");

        assertEquals(sent, sorted(poll(clients.start(consumer), 40)));
    }

    @Test
    void aSubscriberGetsOnlyItsTags() throws Exception {
        String topic = Admin.newTopic(1);
        for (String tag : List.of("red", "green", "blue", "red")) {
            send(tagged(topic, tag, tag));
        }
        var consumer = newConsumer();
        consumer.subscribe(topic, "red || blue");

        assertEquals(List.of("red", "blue", "red"), poll(clients.start(consumer), 3));
    }

    @Test
    void theNextConsumerStartsAtTheCommittedOffset() throws Exception {
        String topic = Admin.newTopic(1);
        List<String> early = fill(topic, 1, numbered("early", 5));
        var first = assigned(topic);
        assertEquals(early, poll(first, 5));
        first.commitSync();
        first.shutdown();
        awaitEquals(5L, () -> Admin.committed(group, queue(topic, 0)));

        List<String> late = fill(topic, 1, numbered("late", 3));

        assertEquals(late, poll(assigned(topic), 3));
    }

    @Test
    void aConsumerSeeksByOffsetAndByTime() throws Exception {
        String topic = Admin.newTopic(1);
        MessageQueue queue = queue(topic, 0);
        fill(topic, 1, List.of("a", "b", "c"));
        long middle = instantBetween();
        fill(topic, 1, List.of("d", "e"));

        assertEquals(List.of("b", "c", "d", "e"), poll(seekedTo(queue, 1), 4));
        long offset = clients.start(newConsumer()).offsetForTimestamp(queue, middle);
        assertEquals(List.of("d", "e"), poll(seekedTo(queue, offset), 2));
    }

    private DefaultLitePullConsumer newConsumer() {
        var consumer = new DefaultLitePullConsumer(group);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setAutoCommit(false);
        consumer.setPullThreadNums(4);
        return consumer;
    }

    private DefaultLitePullConsumer assigned(String topic) throws Exception {
        var consumer = clients.start(newConsumer());
        consumer.assign(List.of(queue(topic, 0)));
        return consumer;
    }

    /** Paused meanwhile, because a seek interrupts a running pull and races with its result. */
    private DefaultLitePullConsumer seekedTo(MessageQueue queue, long offset) throws Exception {
        var consumer = newConsumer();
        consumer.assign(List.of(queue));
        consumer.pause(List.of(queue));
        clients.start(consumer).seek(queue, offset);
        consumer.resume(List.of(queue));
        return consumer;
    }

    private static List<String> poll(DefaultLitePullConsumer consumer, int count) throws Exception {
        var received = new ArrayList<String>();
        eventually(() -> {
            received.addAll(bodies(consumer.poll(100)));
            assertTrue(received.size() >= count, "received only " + received);
        });
        return received;
    }
}
