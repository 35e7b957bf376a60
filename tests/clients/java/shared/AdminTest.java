import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static support.Checks.assertRefused;
import static support.Checks.awaitEquals;
import static support.Checks.eventually;
import static support.Messages.bodies;
import static support.Messages.message;
import static support.Messages.numbered;
import static support.Names.queue;
import static support.Names.retryTopic;
import static support.Names.unique;

import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.common.TopicConfig;
import org.junit.jupiter.api.Test;
import support.Admin;
import support.Broker;
import support.Clients;
import support.Code;
import support.Compat;
import support.Fixture;
import support.RingmqOnly;

class AdminTest extends Fixture {
    private static final int READ_WRITE = Admin.READ | Admin.WRITE;

    @Test
    void theClusterHasOneMasterBroker() throws Exception {
        var cluster = Admin.API.examineBrokerClusterInfo();

        assertEquals(Map.of(Broker.CLUSTER, Set.of(Broker.NAME)), cluster.getClusterAddrTable());
        assertEquals(Map.of(0L, Broker.ADDRESS), cluster.getBrokerAddrTable().get(Broker.NAME).getBrokerAddrs());
    }

    @Test
    void aRouteNamesTheBroker() throws Exception {
        var brokers = Admin.API.examineTopicRouteInfo(Admin.newTopic(3)).getBrokerDatas();

        assertEquals(1, brokers.size());
        assertEquals(Broker.CLUSTER, brokers.get(0).getCluster());
        assertEquals(Broker.NAME, brokers.get(0).getBrokerName());
        assertEquals(Map.of(0L, Broker.ADDRESS), brokers.get(0).getBrokerAddrs());
    }

    @Test
    void anUnknownTopicHasNoRoute() {
        assertRefused(Code.NO_TOPIC, () -> Admin.route(unique("absent")));
    }

    @Test
    void aCreatedTopicIsListedAndDescribed() throws Exception {
        String topic = unique("topic");
        Admin.putTopic(new TopicConfig(topic, 5, 3, READ_WRITE));

        TopicConfig described = Admin.API.examineTopicConfig(Broker.ADDRESS, topic);
        assertEquals(List.of(topic, 5, 3, READ_WRITE), List.of(described.getTopicName(),
                described.getReadQueueNums(), described.getWriteQueueNums(), described.getPerm()));
        assertTrue(Admin.API.fetchAllTopicList().getTopicList().contains(topic));
        assertTrue(Admin.API.fetchTopicsByCLuster(Broker.CLUSTER).getTopicList().contains(topic));
        var all = Admin.API.getAllTopicConfig(Broker.ADDRESS, Admin.TIMEOUT_MILLIS).getTopicConfigTable();
        assertEquals(5, all.get(topic).getReadQueueNums());
    }

    @Test
    void aTopicThatGainsQueuesKeepsItsMessages() throws Exception {
        String topic = Admin.newTopic(1);
        send(message(topic, "old"));

        Admin.createTopic(topic, 4);
        send(message(topic, "new"), 3);

        assertEquals(List.of("old"), bodies(stored(topic, 1)));
        assertEquals(List.of("new"), bodies(stored(queue(topic, 3), 1)));
    }

    @Test
    void aDeletedTopicIsGoneAndComesBackEmpty() throws Exception {
        String topic = Admin.newTopic(1);
        fill(topic, 1, numbered("old", 3));

        // RocketMQ's broker can register the topic again just after the name server dropped it.
        eventually(() -> {
            Admin.deleteTopic(topic);
            assertRefused(Code.NO_TOPIC, () -> Admin.route(topic));
            assertFalse(Admin.API.fetchAllTopicList().getTopicList().contains(topic));
        });

        Admin.createTopic(topic, 1);
        assertEquals(0, send(message(topic, "new")).getQueueOffset());
        assertEquals(List.of("new"), bodies(stored(topic, 1)));
    }

    @Test
    void topicStatisticsCoverEmptyQueuesToo() throws Exception {
        String topic = Admin.newTopic(2);
        fill(topic, 1, numbered("m", 3));

        var queues = Admin.API.examineTopicStats(topic).getOffsetTable();

        assertEquals(Set.of(queue(topic, 0), queue(topic, 1)), queues.keySet());
        assertEquals(0, queues.get(queue(topic, 0)).getMinOffset());
        assertEquals(3, queues.get(queue(topic, 0)).getMaxOffset());
        assertEquals(stored(topic, 3).get(2).getStoreTimestamp(), queues.get(queue(topic, 0)).getLastUpdateTimestamp());
        assertEquals(0, queues.get(queue(topic, 1)).getMaxOffset());
    }

    @Test
    void aGroupIsCreatedUpdatedAndListed() throws Exception {
        var config = Compat.groupConfig(group);
        for (int limit : List.of(3, 7)) {
            config.setRetryMaxTimes(limit);
            config.setConsumeBroadcastEnable(limit == 7);
            Admin.API.createAndUpdateSubscriptionGroupConfig(Broker.ADDRESS, config);

            var described = Admin.API.examineSubscriptionGroupConfig(Broker.ADDRESS, group);
            assertEquals(limit, described.getRetryMaxTimes());
            assertEquals(limit == 7, described.isConsumeBroadcastEnable());
        }
        assertTrue(Admin.groups().contains(group));
    }

    @Test
    void aDisabledGroupMayNotPull() throws Exception {
        String topic = Admin.newTopic(1);
        var config = Compat.groupConfig(group);
        config.setConsumeEnable(false);
        Admin.API.createAndUpdateSubscriptionGroupConfig(Broker.ADDRESS, config);

        assertRefused(Code.NO_PERMISSION, () -> clients.puller(group).pull(queue(topic, 0), "*", 0, 1));
    }

    @Test
    void aWriteOnlyTopicRefusesPullsUntilItIsReadable() throws Exception {
        String topic = unique("topic");
        Admin.putTopic(new TopicConfig(topic, 1, 1, Admin.WRITE));
        send(message(topic, "kept"));

        assertRefused(Code.NO_PERMISSION, () -> clients.puller(group).pull(queue(topic, 0), "*", 0, 1));

        Admin.createTopic(topic, 1);
        assertEquals(List.of("kept"), bodies(stored(topic, 1)));
    }

    @Test
    @RingmqOnly("RocketMQ stores a send to a topic that lacks the write permission")
    void aReadOnlyTopicRefusesSends() throws Exception {
        String topic = Admin.newTopic(1);
        send(message(topic, "before"));

        Admin.putTopic(new TopicConfig(topic, 1, 1, Admin.READ));

        assertRefused(Code.NO_PERMISSION, () -> send(message(topic, "after")));
        assertEquals(List.of("before"), bodies(stored(topic, 1)));
    }

    @Test
    void aGroupsMembersAndProgressAreDescribed() throws Exception {
        String topic = Admin.newTopic(1);
        var consumer = Clients.pushConsumer(group, topic, "*");
        consumer.setPersistConsumerOffsetInterval(200);
        clients.listen(consumer).expect(fill(topic, 1, numbered("m", 3)));
        eventually(() -> Admin.route(retryTopic(group)));

        var online = Admin.API.examineConsumerConnectionInfo(group);
        assertEquals(List.of(consumer.buildMQClientId()),
                online.getConnectionSet().stream().map(member -> member.getClientId()).toList());
        assertEquals("*", online.getSubscriptionTable().get(topic).getSubString());

        consumer.shutdown();
        send(message(topic, "unread"));

        assertRefused(Code.GROUP_OFFLINE, () -> Admin.API.examineConsumerConnectionInfo(group));
        awaitEquals(List.of(3L, 4L), () -> {
            var progress = Admin.API.examineConsumeStats(group, topic).getOffsetTable().get(queue(topic, 0));
            return List.of(progress.getConsumerOffset(), progress.getBrokerOffset());
        });
    }
}
