import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static support.Checks.awaitEquals;
import static support.Checks.eventually;
import static support.Messages.bodies;
import static support.Messages.message;
import static support.Messages.numbered;
import static support.Messages.sorted;
import static support.Messages.tagged;
import static support.Names.unique;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageRequestMode;
import org.apache.rocketmq.remoting.protocol.RequestCode;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import support.Admin;
import support.Alone;
import support.Broker;
import support.Clients;
import support.Crash;
import support.Fixture;
import support.Inbox;
import support.Popper;
import support.RingmqOnly;

class PopTest extends Fixture {
    private String topic;
    private Popper popper;

    @BeforeEach
    void createTopicAndGroup() throws Exception {
        topic = Admin.newTopic(1);
        popper = new Popper(topic, Admin.newGroup());
    }

    @Test
    void aPoppedMessageIsInvisibleToItsGroupAlone() throws Exception {
        fill(topic, 1, List.of("a", "b", "c"));

        assertEquals(List.of("a", "b"), bodies(take(2, Popper.LONG)));
        assertEquals(List.of("c"), bodies(take(1, Popper.LONG)));
        assertEquals(List.of(), popper.pop(32, Popper.LONG));

        var other = new Popper(topic, Admin.newGroup());
        assertEquals(List.of("a", "b", "c"), bodies(Popper.collect(3, () -> other.pop(32, Popper.LONG))));
    }

    @Test
    void aPopReadsAllQueuesAndKeepsToItsTags() throws Exception {
        Admin.createTopic(topic, 3);
        for (int id = 0; id < 3; id++) {
            send(tagged(topic, "red", "red-" + id), id);
            send(tagged(topic, "blue", "blue-" + id), id);
        }

        List<MessageExt> popped = Popper.collect(3, () -> {
            var request = popper.request(32, Popper.LONG);
            request.setExp("red");
            return popper.pop(request).get();
        });

        assertEquals(List.of("red-0", "red-1", "red-2"), sorted(bodies(popped)));
    }

    @Test
    void aHeldPopIsAnsweredByTheNextMessage() throws Exception {
        var request = popper.request(32, Popper.LONG);
        request.setPollTime(30_000);
        var answer = popper.pop(request);

        send(message(topic, "wake"));

        assertEquals(List.of("wake"), bodies(answer.get(15, TimeUnit.SECONDS)));
    }

    @Test
    @Alone
    void onlyAnUnacknowledgedMessageComesAgainWithAHigherCount() throws Exception {
        fill(topic, 1, List.of("acked", "dropped"));
        long before = System.currentTimeMillis();
        List<MessageExt> first = take(2, Popper.SHORT);
        popper.ack(first.get(0));

        MessageExt again = takeOnly("dropped");

        assertTrue(System.currentTimeMillis() - before >= Popper.SHORT.toMillis());
        assertEquals(List.of(topic, first.get(1).getMsgId(), 1),
                List.of(again.getTopic(), again.getMsgId(), again.getReconsumeTimes()));
        popper.ack(again);
    }

    @Test
    @Alone
    void aBatchAckCoversExactlyItsMessages() throws Exception {
        fill(topic, 1, List.of("a", "b", "c", "d"));
        List<MessageExt> popped = take(4, Popper.SHORT);

        popper.ackInOneRequest(List.of(popped.get(0), popped.get(1), popped.get(3)));

        takeOnly("c");
    }

    @Test
    @Alone
    void invisibilityCanBeExtended() throws Exception {
        fill(topic, 1, List.of("extended", "dropped"));

        popper.changeInvisibility(take(2, Popper.SHORT).get(0), Popper.LONG);

        takeOnly("dropped");
    }

    @Test
    void invisibilityCanBeShortenedAndTheNewHandleAcknowledges() throws Exception {
        fill(topic, 1, List.of("acked", "dropped"));
        List<MessageExt> popped = take(2, Popper.LONG);

        popper.changeInvisibility(popped.get(0), Popper.SHORT);
        popper.ack(popped.get(0));
        popper.changeInvisibility(popped.get(1), Popper.SHORT);

        takeOnly("dropped");
    }

    @Test
    void morePushConsumersThanQueuesAllGetMessages() throws Exception {
        var inboxes = new ArrayList<Inbox>();
        for (int i = 0; i < 3; i++) {
            var consumer = popConsumer(popper.group(), topic);
            consumer.setPopBatchNums(1);
            inboxes.add(clients.listen(consumer));
        }

        var sent = new ArrayList<String>();
        eventually(() -> {
            sent.addAll(fill(topic, 1, numbered(unique("m"), 6)));
            inboxes.forEach(inbox -> assertFalse(inbox.messages().isEmpty()));
        });

        awaitEquals(sorted(sent),
                () -> inboxes.stream().flatMap(inbox -> inbox.sortedBodies().stream()).sorted().toList());
    }

    @Test
    @RingmqOnly("the client acknowledges the message, and it is gone")
    void aMessageThatHasFailedSixteenTimesInFourHoursBecomesADeadLetter() throws Exception {
        long bornAt = System.currentTimeMillis() - Duration.ofHours(5).toMillis();
        Map<String, Object> fields = Map.of("producerGroup", "producers", "topic", topic, "defaultTopic", "TBW102",
                "defaultTopicQueueNums", 1, "queueId", 0, "sysFlag", 0, "bornTimestamp", bornAt, "flag", 0,
                "reconsumeTimes", 15);
        assertEquals(0, Admin.invoke(RequestCode.SEND_MESSAGE, "poison", fields).getCode());
        popper.changeInvisibility(take(1, Popper.LONG).get(0), Duration.ZERO);

        startFailingConsumer(-1);

        assertEquals(List.of("poison"), bodies(stored("%DLQ%" + popper.group(), 1)));
    }

    @Test
    @RingmqOnly("the client acknowledges the message unseen, and it is gone")
    void aMessageBeyondTheConsumersOwnLimitBecomesADeadLetterThatItCanRead() throws Exception {
        fill(topic, 1, List.of("poison"));
        popper.changeInvisibility(take(1, Popper.LONG).get(0), Duration.ZERO);
        popper.changeInvisibility(take(1, Popper.LONG).get(0), Duration.ZERO);

        startFailingConsumer(1);

        String deadLetters = "%DLQ%" + popper.group();
        assertEquals(List.of("poison"), bodies(stored(deadLetters, 1)));
        var reader = popConsumer(Admin.newGroup(), deadLetters);
        reader.setMaxReconsumeTimes(1);
        clients.listen(reader).expect(List.of("poison"));
    }

    @Crash
    void aRestartUndoesNoAckAndLosesNoMessage() throws Exception {
        fill(topic, 1, List.of("acked-1", "dropped", "acked-2"));
        List<MessageExt> popped = take(3, Popper.SHORT);
        popper.ack(popped.get(0));
        popper.ack(popped.get(2));

        Broker.killAndRestart();

        takeOnly("dropped");
    }

    private static DefaultMQPushConsumer popConsumer(String group, String topic) throws Exception {
        Admin.protocol().setMessageRequestMode(
                Broker.ADDRESS, topic, group, MessageRequestMode.POP, 0, Admin.TIMEOUT_MILLIS);
        var consumer = Clients.pushConsumer(group, topic, "*");
        consumer.setClientRebalance(false);
        return consumer;
    }

    private void startFailingConsumer(int maxReconsumeTimes) throws Exception {
        var consumer = popConsumer(popper.group(), topic);
        consumer.setMaxReconsumeTimes(maxReconsumeTimes);
        consumer.registerMessageListener(
                (MessageListenerConcurrently) (batch, context) -> ConsumeConcurrentlyStatus.RECONSUME_LATER);
        clients.start(consumer);
    }

    private List<MessageExt> take(int count, Duration invisibility) throws Exception {
        return Popper.collect(count, () -> popper.pop(count, invisibility));
    }

    private MessageExt takeOnly(String body) throws Exception {
        List<MessageExt> popped = Popper.collect(1, () -> popper.pop(32, Popper.LONG));
        assertEquals(List.of(body), bodies(popped));
        assertEquals(List.of(), bodies(popper.pop(32, Popper.LONG)));
        return popped.get(0);
    }
}
