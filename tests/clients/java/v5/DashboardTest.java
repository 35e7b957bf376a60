import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static support.Checks.awaitEquals;
import static support.Messages.message;
import static support.Messages.numbered;
import static support.Messages.tagged;
import static support.Names.queue;

import java.util.List;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.apache.rocketmq.tools.admin.api.TrackType;
import org.junit.jupiter.api.Test;
import support.Admin;
import support.Alone;
import support.Broker;
import support.Clients;
import support.Fixture;
import support.RingmqOnly;
import support.Users;

/** The calls of RocketMQ Dashboard that neither {@link AdminTest} nor {@link MqadminTest} makes. */
class DashboardTest extends Fixture {
    @Test
    void theTopicPageTellsSystemTopicsApart() throws Exception {
        String topic = Admin.newTopic(1);
        Admin.route("RMQ_SYS_TRACE_TOPIC");

        var system = Admin.protocol().getSystemTopicList(Admin.TIMEOUT_MILLIS).getTopicList();

        assertTrue(system.containsAll(List.of(Broker.CLUSTER, Broker.NAME, "RMQ_SYS_TRACE_TOPIC")), system.toString());
        assertFalse(system.contains(topic));
    }

    @Test
    @Alone
    @RingmqOnly("the client drops the last one")
    void aListThatEndsOneItemAfterAPageIsWhole() throws Exception {
        for (int count = 0; count < 3; count++) {
            Admin.newTopic(1);
            Admin.newGroup();
        }
        var topics = Admin.API.getAllTopicConfig(Broker.ADDRESS, Admin.TIMEOUT_MILLIS).getTopicConfigTable().keySet();
        var groups = Admin.groups();
        var admin = Clients.isolate(new DefaultMQAdminExt(Users.ADMIN, Admin.TIMEOUT_MILLIS));
        // Pages hold 2,000 by default. With pages of one, every list ends one item after a page.
        admin.setMaxPageSizeInGetMetadata(1);
        admin.start();
        try {
            var pagedTopics = admin.getAllTopicConfig(Broker.ADDRESS, Admin.TIMEOUT_MILLIS);
            var pagedGroups = admin.getAllSubscriptionGroup(Broker.ADDRESS, Admin.TIMEOUT_MILLIS);

            assertTrue(pagedTopics.getTopicConfigTable().keySet().containsAll(topics));
            assertTrue(pagedGroups.getSubscriptionGroupTable().keySet().containsAll(groups));
        } finally {
            admin.shutdown();
        }
    }

    @Test
    @RingmqOnly("its figures follow after a minute")
    void theChartsGetRates() throws Exception {
        String topic = Admin.newTopic(1);
        clients.listen(group, topic).expect(fill(topic, 1, numbered("m", 3)));

        var put = Admin.API.viewBrokerStatsData(Broker.ADDRESS, "TOPIC_PUT_NUMS", topic);
        var got = Admin.API.viewBrokerStatsData(Broker.ADDRESS, "GROUP_GET_NUMS", topic + "@" + group);

        assertEquals(List.of(3L, 3L), List.of(put.getStatsDay().getSum(), got.getStatsHour().getSum()));
        assertEquals(3, Admin.API.fetchBrokerRuntimeStats(Broker.ADDRESS).getTable().get("getTotalTps").split(" ").length);
    }

    @Test
    void theMessagePageTellsWhatAGroupHasFilteredOut() throws Exception {
        String topic = Admin.newTopic(1);
        var sent = send(tagged(topic, "other", "skipped"));
        send(tagged(topic, "wanted", "taken"));
        clients.listen(Clients.pushConsumer(group, topic, "wanted")).expect(List.of("taken"));
        awaitEquals(2L, () -> Admin.committed(group, queue(topic, 0)));

        var tracks = Admin.API.messageTrackDetail(Admin.API.viewMessage(topic, sent.getOffsetMsgId()));

        assertEquals(List.of(TrackType.CONSUMED_BUT_FILTERED), tracks.stream().map(track -> track.getTrackType()).toList());
    }

    @Test
    void theConsumerPageShowsAClientsThreads() throws Exception {
        String topic = Admin.newTopic(1);
        var consumer = Clients.pushConsumer(group, topic, "*");
        send(message(topic, "one"));
        clients.listen(consumer).expect(List.of("one"));

        var running = Admin.API.getConsumerRunningInfo(group, consumer.buildMQClientId(), true);

        assertTrue(running.getMqTable().containsKey(queue(topic, 0)));
        assertTrue(running.getJstack().contains("PullMessageService"));
    }
}
