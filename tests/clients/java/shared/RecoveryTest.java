import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static support.Checks.assertRefused;
import static support.Checks.awaitEquals;
import static support.Checks.eventually;
import static support.Messages.bodies;
import static support.Messages.body;
import static support.Messages.keyed;
import static support.Messages.message;
import static support.Messages.numbered;
import static support.Messages.sorted;
import static support.Names.queue;
import static support.Names.unique;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.TopicConfig;
import support.Admin;
import support.Broker;
import support.Code;
import support.Compat;
import support.Crash;
import support.Fixture;
import support.Inbox;
import support.Messages;

class RecoveryTest extends Fixture {
    @Crash
    void messagesKeepTheirOffsetsIdsAndKeys() throws Exception {
        String topic = Admin.newTopic(2);
        List<String> sent = fill(topic, 1, numbered("m", 50));
        SendResult last = send(keyed(topic, "key", "keyed"), 1);
        List<String> ids = stored(topic, 50).stream().map(Messages::offsetId).toList();

        Broker.killAndRestart();

        assertEquals(sent, bodies(stored(topic, 50)));
        assertEquals(ids, stored(topic, 50).stream().map(Messages::offsetId).toList());
        assertEquals("keyed", body(Admin.API.viewMessage(topic, last.getOffsetMsgId())));
        assertEquals(List.of("keyed"),
                bodies(Admin.API.queryMessage(topic, "key", 32, 0, Long.MAX_VALUE).getMessageList()));
        assertEquals(50, send(message(topic, "next")).getQueueOffset());
    }

    @Crash
    void topicsGroupsOffsetsAndDeletionsSurvive() throws Exception {
        String topic = Admin.newTopic(1);
        fill(topic, 1, numbered("m", 5));
        Admin.putTopic(new TopicConfig(topic, 3, 2, Admin.READ));
        var config = Compat.groupConfig(group);
        config.setRetryMaxTimes(3);
        Admin.API.createAndUpdateSubscriptionGroupConfig(Broker.ADDRESS, config);
        Admin.API.updateConsumeOffset(Broker.ADDRESS, group, queue(topic, 0), 4);
        String deletedTopic = Admin.newTopic(1);
        Admin.deleteTopic(deletedTopic);

        Broker.killAndRestart();

        awaitEquals(List.of(3, 2, Admin.READ), () -> Admin.route(topic));
        assertEquals(3, Admin.API.examineSubscriptionGroupConfig(Broker.ADDRESS, group).getRetryMaxTimes());
        assertEquals(4, Admin.committed(group, queue(topic, 0)));
        assertRefused(Code.NO_TOPIC, () -> Admin.route(deletedTopic));
    }

    @Crash
    void aKillAmidSendsLosesNoAcknowledgedMessage() throws Exception {
        String topic = Admin.newTopic(1);
        DefaultMQProducer producer = producer();
        var acknowledged = new ConcurrentHashMap<String, Long>();
        var senders = new ArrayList<Thread>();
        for (int i = 0; i < 4; i++) {
            senders.add(new Thread(() -> sendUntilFailure(producer, topic, acknowledged)));
            senders.get(i).start();
        }
        eventually(() -> assertTrue(acknowledged.size() >= 200));

        Broker.kill();
        for (Thread sender : senders) {
            sender.join();
        }
        Broker.start();

        List<String> read = bodies(stored(topic, (int) end(queue(topic, 0))));
        acknowledged.forEach((body, offset) -> assertEquals(body, read.get(offset.intValue())));
        assertEquals(read.size(), Set.copyOf(read).size());
    }

    @Crash
    void aRunningConsumerCarriesOn() throws Exception {
        String topic = Admin.newTopic(2);
        Inbox inbox = clients.listen(group, topic);
        List<String> before = fill(topic, 2, numbered("before", 10));
        inbox.expect(before);

        Broker.killAndRestart();

        List<String> all = sorted(before, fill(topic, 2, numbered("after", 10)));
        // Delivery is at least once: the kill may take offsets that were not yet committed.
        awaitEquals(all, () -> inbox.sortedBodies().stream().distinct().toList());
    }

    private static void sendUntilFailure(DefaultMQProducer producer, String topic, Map<String, Long> acknowledged) {
        while (true) {
            String body = unique("m");
            try {
                acknowledged.put(body, producer.send(message(topic, body), 3_000).getQueueOffset());
            } catch (Exception brokerIsGone) {
                return;
            }
        }
    }
}
