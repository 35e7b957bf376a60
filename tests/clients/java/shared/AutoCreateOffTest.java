import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static support.Checks.assertRefused;
import static support.Messages.message;
import static support.Messages.numbered;
import static support.Names.queue;
import static support.Names.unique;

import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.SendStatus;
import org.junit.jupiter.api.Test;
import support.Admin;
import support.Broker;
import support.Code;
import support.Crash;
import support.Fixture;

/** Runs against a broker that creates neither topics nor groups by itself. */
class AutoCreateOffTest extends Fixture {
    @Test
    void aProducerFindsNoRouteForAnUnknownTopic() {
        String topic = unique("absent");

        var failure = assertThrows(MQClientException.class, () -> producer().send(message(topic, "lost")));

        assertTrue(failure.getMessage().contains("No route info"), failure.getMessage());
        assertRefused(Code.NO_TOPIC, () -> Admin.route(topic));
    }

    @Test
    void theBrokerRefusesASendToAnUnknownTopic() throws Exception {
        // The first send teaches the producer the broker's address.
        send(message(Admin.newTopic(1), "known"));

        assertRefused(Code.NO_TOPIC, () -> send(message(unique("absent"), "lost")));
    }

    @Test
    void anUnknownGroupMayNotPull() throws Exception {
        String topic = Admin.newTopic(1);

        assertRefused(Code.NO_GROUP, () -> clients.puller(group).pull(queue(topic, 0), "*", 0, 1));
        assertFalse(Admin.groups().contains(group));
    }

    @Test
    void theTraceAndReplyTopicsNeedNoAdministrator() throws Exception {
        for (String topic : new String[] {"RMQ_SYS_TRACE_TOPIC", "DefaultCluster_REPLY_TOPIC"}) {
            assertEquals(SendStatus.SEND_OK, producer().send(message(topic, "taken")).getSendStatus());
        }
    }

    /** Tested here, because with auto-creation RocketMQ lists a group again that 4.9 has deleted. */
    @Crash
    void aDeletedGroupIsGoneAndStaysGoneAfterARestart() throws Exception {
        String kept = Admin.newGroup();
        String deleted = Admin.newGroup();

        Admin.API.deleteSubscriptionGroup(Broker.ADDRESS, deleted, true);
        assertFalse(Admin.groups().contains(deleted));

        Broker.killAndRestart();
        assertFalse(Admin.groups().contains(deleted));
        assertTrue(Admin.groups().contains(kept));
    }

    @Test
    void whatAnAdministratorCreatedWorks() throws Exception {
        String topic = Admin.newTopic(2);

        clients.listen(Admin.newGroup(), topic).expect(fill(topic, 2, numbered("m", 6)));
    }
}
