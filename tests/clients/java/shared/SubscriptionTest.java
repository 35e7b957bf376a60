import static org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
import static org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus.RECONSUME_LATER;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static support.Checks.awaitEquals;
import static support.Checks.eventually;
import static support.Messages.bodies;
import static support.Messages.body;
import static support.Messages.message;
import static support.Messages.numbered;
import static support.Messages.sorted;
import static support.Messages.tagged;
import static support.Names.queue;
import static support.Names.retryTopic;

import java.nio.ByteBuffer;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.parallel.ResourceLock;
import support.Admin;
import support.Broker;
import support.Clients;
import support.Code;
import support.Compat;
import support.Crash;
import support.Fixture;
import support.Inbox;
import support.RingmqOnly;

class SubscriptionTest extends Fixture {
    @Crash
    void aGroupsTopicsAndProgressAreKnownWithNoConsumerOnline() throws Exception {
        String topic = Admin.newTopic(1);
        var consumer = Clients.pushConsumer(group, topic, "*");
        clients.listen(consumer).expect(fill(topic, 1, numbered("m", 3)));
        consumer.shutdown();
        awaitEquals(3L, () -> Admin.committed(group, queue(topic, 0)));
        // An acknowledged send puts all that came before it on the disk.
        send(message(topic, "unread"));

        Broker.killAndRestart();

        assertEquals(Set.of(group), Admin.API.queryTopicConsumeByWho(topic).getGroupList());
        var progress = Admin.API.examineConsumeStats(group).getOffsetTable().get(queue(topic, 0));
        assertEquals(List.of(3L, 4L), List.of(progress.getConsumerOffset(), progress.getBrokerOffset()));
    }

    @Crash
    @RingmqOnly("RocketMQ keeps subscriptions only while a consumer is online")
    void aGroupsFilterIsKnownWithNoConsumerOnline() throws Exception {
        String topic = Admin.newTopic(1);
        var consumer = Clients.pushConsumer(group, topic, "red");
        send(tagged(topic, "red", "early"));
        clients.listen(consumer).expect(List.of("early"));
        consumer.shutdown();
        send(tagged(topic, "blue", "filtered"));
        send(tagged(topic, "red", "late"));

        Broker.killAndRestart();

        // This pull carries no subscription, so the stored one applies.
        var response = Admin.invoke(11, "", Map.of("consumerGroup", group, "topic", topic, "queueId", 0,
                "queueOffset", 1, "maxMsgNums", 32, "sysFlag", 0, "commitOffset", 0, "suspendTimeoutMillis", 0,
                "subVersion", 0));
        assertEquals(Code.SUCCESS, response.getCode(), response.getRemark());
        assertEquals(List.of("late"), bodies(MessageDecoder.decodes(ByteBuffer.wrap(response.getBody()))));
    }

    @Test
    @ResourceLock("filterDisagreements")
    @RingmqOnly("RocketMQ does not notice")
    void membersThatDisagreeOnAFilterAreCounted() throws Exception {
        String topic = Admin.newTopic(1);
        long before = disagreements();

        clients.listen(Clients.pushConsumer(group, topic, "red"));
        clients.listen(Clients.pushConsumer(group, topic, "blue"));

        awaitEquals(before + 1, () -> disagreements());
    }

    private static long disagreements() throws Exception {
        return Long.parseLong(Admin.API.fetchBrokerRuntimeStats(Broker.ADDRESS).getTable().get("filterDisagreements"));
    }

    @Test
    @ResourceLock("filterDisagreements")
    @RingmqOnly("RocketMQ lets each member pass over the other's messages")
    void aRollingChangeOfFilterLosesNothingThatTheNewFilterWants() throws Exception {
        String topic = Admin.newTopic(2);
        var old = Clients.pushConsumer(group, topic, "paid");
        clients.listen(old);
        var updated = Clients.pushConsumer(group, topic, "shipped");
        Inbox inbox = clients.listen(updated);
        awaitEquals(List.of(1, 1), () -> List.of(assignment(old, topic).size(), assignment(updated, topic).size()));
        int ofOld = assignment(old, topic).iterator().next();

        send(tagged(topic, "shipped", "in the old member's queue"), ofOld);
        send(tagged(topic, "shipped", "in its own queue"), 1 - ofOld);
        inbox.expect(List.of("in its own queue"));
        old.shutdown();

        inbox.expect(List.of("in its own queue", "in the old member's queue"));
    }

    @Test
    @RingmqOnly("RocketMQ has one filter for all members")
    void eachBroadcastingMemberHasItsOwnFilter() throws Exception {
        String topic = Admin.newTopic(1);
        var inboxes = new HashMap<String, Inbox>();
        for (String tag : List.of("paid", "shipped")) {
            var consumer = Clients.pushConsumer(group, topic, tag);
            consumer.setMessageModel(Compat.BROADCASTING);
            inboxes.put(tag, clients.listen(consumer));
        }

        send(tagged(topic, "paid", "paid"));
        send(tagged(topic, "shipped", "shipped"));

        inboxes.get("paid").expect(List.of("paid"));
        inboxes.get("shipped").expect(List.of("shipped"));
    }

    @Test
    @RingmqOnly("RocketMQ leaves half of each topic's queues unread")
    void membersWithNoTopicInCommonEachReadAllOfTheirsAndGetTheirOwnRetries() throws Exception {
        String orders = Admin.newTopic(2);
        String refunds = Admin.newTopic(2);
        Admin.createTopic(retryTopic(group), 1);
        var attempts = new CopyOnWriteArrayList<String>();
        var failing = Clients.pushConsumer(group, orders, "*");
        failing.registerMessageListener((MessageListenerConcurrently) (batch, context) -> {
            MessageExt message = batch.get(0);
            attempts.add(body(message) + "/" + message.getReconsumeTimes());
            context.setDelayLevelWhenNextConsume(1);
            return message.getReconsumeTimes() == 0 ? RECONSUME_LATER : CONSUME_SUCCESS;
        });
        clients.start(failing);
        Inbox other = clients.listen(group, refunds);

        fill(orders, 2, List.of("a", "b"));
        fill(refunds, 2, List.of("c", "d"));

        awaitEquals(List.of("a/0", "a/1", "b/0", "b/1"), () -> sorted(attempts));
        other.expect(List.of("c", "d"));
    }

    @Crash
    @RingmqOnly("RocketMQ keeps a reset in memory until a pull has heard of it")
    void aResetOutlivesARestartAndTheConsumersOldOffset() throws Exception {
        String topic = Admin.newTopic(1);
        Inbox inbox = clients.listen(group, topic);
        inbox.expect(fill(topic, 1, List.of("a", "b")));
        awaitEquals(2L, () -> Admin.committed(group, queue(topic, 0)));

        var reset = Admin.invoke(222, "", Map.of("topic", topic, "group", group, "queueId", 0, "offset", 0,
                "timestamp", 0, "isForce", true));
        assertEquals(Code.SUCCESS, reset.getCode(), reset.getRemark());
        Broker.killAndRestart();

        // The consumer may have been sent back before the restart too, so there can be more than two of each.
        eventually(() -> assertTrue(Collections.frequency(inbox.sortedBodies(), "a") >= 2));
    }

    @Test
    @RingmqOnly("RocketMQ believes the consumer's old offset")
    void aConsumerSkipsNothingOfATopicThatWasMadeAgainAndHasGrownPastIt() throws Exception {
        String topic = Admin.newTopic(1);
        var consumer = Clients.pushConsumer(group, topic, "*");
        Inbox inbox = clients.listen(consumer);
        inbox.expect(fill(topic, 1, List.of("a", "b")));
        awaitEquals(2L, () -> Admin.committed(group, queue(topic, 0)));
        consumer.suspend();

        Admin.deleteTopic(topic);
        Admin.createTopic(topic, 1);
        fill(topic, 1, List.of("c", "d", "e"));
        consumer.resume();

        inbox.expect(List.of("a", "b", "c", "d", "e"));
    }

    @Test
    @RingmqOnly("RocketMQ starts such a group at offset 0 of a young queue")
    void aNewGroupStartsAtTheTimeThatItAsksFor() throws Exception {
        String topic = Admin.newTopic(1);
        send(message(topic, "early"));
        // The client names the time in whole seconds.
        long start = (System.currentTimeMillis() / 1000 + 1) * 1000;
        eventually(() -> assertTrue(System.currentTimeMillis() > start));
        send(message(topic, "late"));
        var consumer = Clients.pushConsumer(group, topic, "*");
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_TIMESTAMP);
        consumer.setConsumeTimestamp(UtilAll.timeMillisToHumanString3(start));

        clients.listen(consumer).expect(List.of("late"));
    }

    @Test
    void aLaterMemberReplacesTheGroupsFilter() throws Exception {
        String topic = Admin.newTopic(1);
        var first = Clients.pushConsumer(group, topic, "red");
        send(tagged(topic, "red", "early red"));
        clients.listen(first).expect(List.of("early red"));
        first.shutdown();
        send(tagged(topic, "red", "late red"));
        send(tagged(topic, "blue", "late blue"));

        clients.listen(Clients.pushConsumer(group, topic, "blue")).expect(List.of("late blue"));
    }
}
