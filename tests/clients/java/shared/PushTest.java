import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static support.Checks.awaitEquals;
import static support.Checks.eventually;
import static support.Messages.body;
import static support.Messages.message;
import static support.Messages.numbered;
import static support.Messages.sorted;
import static support.Messages.tagged;
import static support.Names.queue;
import static support.Names.retryTopic;
import static support.Names.unique;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.junit.jupiter.api.Test;
import support.Admin;
import support.Clients;
import support.Compat;
import support.Fixture;
import support.Inbox;

class PushTest extends Fixture {
    /** Clients rebalance unprompted every 20 s, so anything sooner is the broker's doing. */
    private static final Duration PROMPTLY = Duration.ofSeconds(10);

    @Test
    void aConsumerGetsTheBacklogAndThenNewMessages() throws Exception {
        String topic = Admin.newTopic(4);
        List<String> backlog = fill(topic, 4, numbered("backlog", 150));

        Inbox inbox = clients.listen(group, topic);
        inbox.expect(backlog);

        inbox.expect(sorted(backlog, fill(topic, 4, numbered("live", 20))));
    }

    @Test
    void aConsumerWithDefaultSettingsReadsAYoungTopicFromItsStart() throws Exception {
        String topic = Admin.newTopic(1);
        List<String> sent = fill(topic, 1, numbered("m", 3));
        var consumer = new DefaultMQPushConsumer(group);
        consumer.subscribe(topic, "*");

        clients.listen(consumer).expect(sent);
    }

    @Test
    void aConsumerCreatesItsGroupAndRetryTopic() throws Exception {
        clients.listen(group, Admin.newTopic(1));

        awaitEquals(List.of(1, 1, Admin.READ | Admin.WRITE), () -> Admin.route(retryTopic(group)));
        assertTrue(Admin.groups().contains(group));
    }

    @Test
    void membersShareTheQueuesAndRebalanceAtOnce() throws Exception {
        String topic = Admin.newTopic(4);
        var first = Clients.pushConsumer(group, topic, "*");
        var second = Clients.pushConsumer(group, topic, "*");
        Inbox firstInbox = clients.listen(first);
        awaitEquals(Set.of(0, 1, 2, 3), () -> assignment(first, topic));

        Inbox secondInbox = clients.listen(second);
        eventually(PROMPTLY, () -> assertEquals(Set.of(Set.of(0, 1), Set.of(2, 3)),
                Set.of(assignment(first, topic), assignment(second, topic))));
        List<String> sent = fill(topic, 4, numbered("m", 40));

        awaitEquals(sent, () -> sorted(firstInbox.sortedBodies(), secondInbox.sortedBodies()));
        assertEquals(20, firstInbox.messages().size());

        second.shutdown();
        eventually(PROMPTLY, () -> assertEquals(Set.of(0, 1, 2, 3), assignment(first, topic)));
    }

    @Test
    void everyBroadcastingMemberGetsEveryMessage() throws Exception {
        String topic = Admin.newTopic(2);
        var inboxes = new ArrayList<Inbox>();
        for (int i = 0; i < 2; i++) {
            var consumer = Clients.pushConsumer(group, topic, "*");
            consumer.setMessageModel(Compat.BROADCASTING);
            inboxes.add(clients.listen(consumer));
        }

        List<String> sent = fill(topic, 2, numbered("m", 10));

        for (Inbox inbox : inboxes) {
            inbox.expect(sent);
        }
    }

    @Test
    void groupsOnOneTopicHaveTheirOwnMessagesAndFilters() throws Exception {
        String topic = Admin.newTopic(1);
        Inbox all = clients.listen(group, topic);
        Inbox some = clients.listen(Clients.pushConsumer(unique("group"), topic, "red || blue"));

        for (String tag : List.of("red", "green", "blue")) {
            send(tagged(topic, tag, tag));
        }

        all.expect(List.of("red", "green", "blue"));
        some.expect(List.of("red", "blue"));
    }

    @Test
    void oneGroupReadsManyTopics() throws Exception {
        var consumer = Clients.pushConsumer(group, Admin.newTopic(1), "*");
        var topics = new ArrayList<String>();
        for (int i = 0; i < 10; i++) {
            String topic = Admin.newTopic(2);
            topics.add(topic);
            consumer.subscribe(topic, "*");
            send(message(topic, topic), i % 2);
        }

        Inbox inbox = clients.listen(consumer);

        inbox.expect(topics);
        inbox.messages().forEach(read -> assertEquals(body(read), read.getTopic()));
    }

    @Test
    void aGroupResumesWhereItStopped() throws Exception {
        String topic = Admin.newTopic(1);
        var first = Clients.pushConsumer(group, topic, "*");
        clients.listen(first).expect(fill(topic, 1, numbered("early", 5)));
        first.shutdown();
        awaitEquals(5L, () -> Admin.committed(group, queue(topic, 0)));

        List<String> late = fill(topic, 1, numbered("late", 5));

        clients.listen(group, topic).expect(late);
    }
}
