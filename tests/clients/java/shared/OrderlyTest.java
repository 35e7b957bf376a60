import static org.junit.jupiter.api.Assertions.assertEquals;
import static support.Checks.awaitEquals;
import static support.Messages.bodies;
import static support.Messages.body;
import static support.Messages.numbered;
import static support.Messages.sorted;
import static support.Names.deadLetterTopic;
import static support.Names.queue;
import static support.Names.unique;

import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Predicate;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;
import support.Admin;
import support.Broker;
import support.Clients;
import support.Compat;
import support.Crash;
import support.Fixture;
import support.RingmqOnly;

class OrderlyTest extends Fixture {
    @Test
    void anOrderlyConsumerReadsEachQueueInOrder() throws Exception {
        String topic = Admin.newTopic(2);
        List<String> sent = fill(topic, 2, numbered("m", 100));
        var received = new CopyOnWriteArrayList<MessageExt>();

        consumeOrderly(topic, 16, batch -> received.addAll(batch));

        awaitEquals(sent, () -> sorted(bodies(received)));
        for (int id : List.of(0, 1)) {
            List<String> ofQueue = bodies(received.stream().filter(read -> read.getQueueId() == id).toList());
            assertEquals(sorted(ofQueue), ofQueue);
        }
    }

    @Test
    void aMessageThatKeepsFailingIsDeadLetteredAndTheQueueMovesOn() throws Exception {
        String topic = Admin.newTopic(1);
        fill(topic, 1, List.of("poison", "next"));
        var attempts = new CopyOnWriteArrayList<String>();

        consumeOrderly(topic, 1, batch -> {
            attempts.addAll(bodies(batch));
            return !body(batch.get(0)).equals("poison");
        });

        awaitEquals(List.of("poison", "poison", "next"), () -> List.copyOf(attempts));
        assertEquals(List.of("poison"), bodies(stored(deadLetterTopic(group), 1)));
    }

    @Test
    void aQueueHasOneHolderPerGroup() throws Exception {
        String topic = Admin.newTopic(2);
        MessageQueue first = queue(topic, 0);
        MessageQueue second = queue(topic, 1);

        assertEquals(Set.of(first), lock(group, "alice", first));
        assertEquals(Set.of(second), lock(group, "bob", first, second));
        assertEquals(Set.of(first), lock(group, "alice", first, second));
        assertEquals(Set.of(first), lock(unique("group"), "bob", first));
    }

    @Test
    void onlyItsHolderReleasesAQueue() throws Exception {
        MessageQueue queue = queue(Admin.newTopic(1), 0);
        lock(group, "alice", queue);

        unlock("bob", queue);
        assertEquals(Set.of(), lock(group, "bob", queue));

        unlock("alice", queue);
        assertEquals(Set.of(queue), lock(group, "bob", queue));
    }

    @Crash
    @RingmqOnly("RocketMQ forgets its locks, so a restart can give a queue two holders")
    void aLockOutlivesARestart() throws Exception {
        MessageQueue queue = queue(Admin.newTopic(1), 0);
        assertEquals(Set.of(queue), lock(group, "alice", queue));

        Broker.killAndRestart();

        assertEquals(Set.of(), lock(group, "bob", queue));
        assertEquals(Set.of(queue), lock(group, "alice", queue));
    }

    private void consumeOrderly(String topic, int retries, Predicate<List<MessageExt>> accepts) throws Exception {
        var consumer = Clients.pushConsumer(group, topic, "*");
        consumer.setMaxReconsumeTimes(retries);
        consumer.setSuspendCurrentQueueTimeMillis(10);
        consumer.registerMessageListener((MessageListenerOrderly) (batch, context) -> accepts.test(batch)
                ? ConsumeOrderlyStatus.SUCCESS
                : ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT);
        clients.start(consumer);
    }

    private static Set<MessageQueue> lock(String group, String client, MessageQueue... queues) throws Exception {
        var request = Compat.lockRequest();
        request.setConsumerGroup(group);
        request.setClientId(client);
        request.setMqSet(new HashSet<>(List.of(queues)));
        return Admin.protocol().lockBatchMQ(Broker.ADDRESS, request, Admin.TIMEOUT_MILLIS);
    }

    private void unlock(String client, MessageQueue queue) throws Exception {
        var request = Compat.unlockRequest();
        request.setConsumerGroup(group);
        request.setClientId(client);
        request.getMqSet().add(queue);
        Admin.protocol().unlockBatchMQ(Broker.ADDRESS, request, Admin.TIMEOUT_MILLIS, false);
    }
}
