import static org.junit.jupiter.api.Assertions.assertEquals;
import static support.Checks.assertBetween;
import static support.Checks.awaitEquals;
import static support.Messages.bodies;
import static support.Messages.body;
import static support.Messages.message;
import static support.Messages.tagged;
import static support.Names.deadLetterTopic;
import static support.Names.retryTopic;
import static support.Names.unique;

import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Predicate;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import support.Admin;
import support.Broker;
import support.Clients;
import support.Code;
import support.Compat;
import support.Crash;
import support.Fixture;
import support.Inbox;

class RetryTest extends Fixture {
    private static final int ONE_SECOND = 1;
    private static final int LADDER = 0;
    private static final int GIVE_UP = -1;

    private final List<MessageExt> attempts = new CopyOnWriteArrayList<>();
    private String topic;

    @BeforeEach
    void createTopics() throws Exception {
        topic = Admin.newTopic(1);
        // Else the client may notice its retry topic only at its next rebalance, 20 s later.
        Admin.createTopic(retryTopic(group), 1);
    }

    @Test
    void aFailedMessageComesAgainWithAHigherCount() throws Exception {
        SendResult sent = send(tagged(topic, "paid", "flaky"));

        consume(16, ONE_SECOND, read -> read.getReconsumeTimes() == 2);

        awaitEquals(List.of(0, 1, 2), this::counts);
        for (MessageExt attempt : attempts) {
            assertEquals(List.of(topic, "paid", "flaky", sent.getMsgId()),
                    List.of(attempt.getTopic(), attempt.getTags(), body(attempt), attempt.getMsgId()));
        }
    }

    @Test
    void theLadderStartsAtTenSeconds() throws Exception {
        send(message(topic, "flaky"));
        long before = System.currentTimeMillis();

        consume(16, LADDER, read -> read.getReconsumeTimes() == 1);

        awaitEquals(List.of(0, 1), this::counts);
        assertBetween(10_000, 29_000, attempts.get(1).getStoreTimestamp() - before);
    }

    @Test
    void aMessagePastTheConsumersLimitIsDeadLetteredAndCanBeReplayed() throws Exception {
        SendResult sent = send(message(topic, "poison"));
        var repaired = new AtomicBoolean();
        consume(1, ONE_SECOND, read -> repaired.get());

        MessageExt dead = stored(deadLetterTopic(group), 1).get(0);

        assertEquals(List.of(0, 1), counts());
        assertEquals(List.of("poison", sent.getMsgId(), topic),
                List.of(body(dead), dead.getMsgId(), dead.getProperty(MessageConst.PROPERTY_RETRY_TOPIC)));

        repaired.set(true);
        send(new Message(dead.getProperty(MessageConst.PROPERTY_RETRY_TOPIC), dead.getBody()));

        awaitEquals(List.of(0, 1, 0), this::counts);
    }

    @Test
    void aConsumerMayDeadLetterAtOnce() throws Exception {
        send(message(topic, "hopeless"));

        consume(16, GIVE_UP, read -> false);

        assertEquals(List.of("hopeless"), bodies(stored(deadLetterTopic(group), 1)));
        assertEquals(List.of(0), counts());
    }

    @Test
    void theGroupsOwnLimitHoldsWhenTheConsumerNamesNone() throws Exception {
        createGroup(1);
        send(message(topic, "poison"));

        sendBack(stored(topic, 1).get(0), ONE_SECOND);
        sendBack(stored(retryTopic(group), 1).get(0), ONE_SECOND);

        assertEquals(List.of("poison"), bodies(stored(deadLetterTopic(group), 1)));
    }

    @Test
    void anotherGroupSeesNoRetry() throws Exception {
        Inbox other = clients.listen(unique("group"), topic);
        send(message(topic, "flaky"));
        consume(16, ONE_SECOND, read -> read.getReconsumeTimes() == 1);
        awaitEquals(List.of(0, 1), this::counts);

        send(message(topic, "marker"));

        other.expect(List.of("flaky", "marker"));
    }

    @Crash
    void waitingRetriesAndDeadLettersSurviveARestart() throws Exception {
        createGroup(16);
        fill(topic, 1, List.of("dead", "waiting"));
        List<MessageExt> read = stored(topic, 2);
        sendBack(read.get(0), GIVE_UP);
        sendBack(read.get(1), ONE_SECOND);

        Broker.killAndRestart();

        assertEquals(List.of("dead"), bodies(stored(deadLetterTopic(group), 1)));
        MessageExt retried = stored(retryTopic(group), 1).get(0);
        assertEquals(List.of("waiting", 1), List.of(body(retried), retried.getReconsumeTimes()));
    }

    private void consume(int limit, int delayLevel, Predicate<MessageExt> accepts) throws Exception {
        var consumer = Clients.pushConsumer(group, topic, "*");
        consumer.setMaxReconsumeTimes(limit);
        consumer.registerMessageListener((MessageListenerConcurrently) (batch, context) -> {
            boolean accepted = accepts.test(batch.get(0));
            attempts.addAll(batch);
            context.setDelayLevelWhenNextConsume(delayLevel);
            return accepted ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS : ConsumeConcurrentlyStatus.RECONSUME_LATER;
        });
        clients.start(consumer);
    }

    private List<Integer> counts() {
        return attempts.stream().map(MessageExt::getReconsumeTimes).toList();
    }

    private void createGroup(int limit) throws Exception {
        var config = Compat.groupConfig(group);
        config.setRetryMaxTimes(limit);
        Admin.API.createAndUpdateSubscriptionGroupConfig(Broker.ADDRESS, config);
    }

    /** The client's own request always carries a limit. */
    private void sendBack(MessageExt message, int delayLevel) throws Exception {
        var response = Admin.invoke(36, "", Map.of("group", group, "offset", message.getCommitLogOffset(),
                "delayLevel", delayLevel, "originTopic", topic, "originMsgId", message.getMsgId()));
        assertEquals(Code.SUCCESS, response.getCode(), response.getRemark());
    }
}
