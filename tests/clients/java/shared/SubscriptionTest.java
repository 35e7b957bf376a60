import static org.junit.jupiter.api.Assertions.assertEquals;
import static support.Checks.awaitEquals;
import static support.Messages.bodies;
import static support.Messages.message;
import static support.Messages.numbered;
import static support.Messages.tagged;
import static support.Names.queue;

import java.nio.ByteBuffer;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.junit.jupiter.api.Test;
import support.Admin;
import support.Broker;
import support.Clients;
import support.Code;
import support.Crash;
import support.Fixture;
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
