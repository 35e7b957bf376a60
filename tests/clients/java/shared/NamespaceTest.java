import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static support.Checks.assertRefused;
import static support.Messages.bodies;
import static support.Messages.message;
import static support.Names.unique;

import java.util.List;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.junit.jupiter.api.Test;
import support.Admin;
import support.Code;
import support.Fixture;
import support.Inbox;

class NamespaceTest extends Fixture {
    @Test
    void equalNamesInTwoNamespacesStayApart() throws Exception {
        String topic = unique("topic");
        var inboxes = new ConcurrentHashMap<String, Inbox>();
        for (String namespace : List.of("north", "south")) {
            Admin.createTopic(namespace + "%" + topic, 1);
            var consumer = new DefaultMQPushConsumer(namespace, group);
            consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
            consumer.subscribe(topic, "*");
            inboxes.put(namespace, clients.listen(consumer));

            clients.start(new DefaultMQProducer(namespace, "producers")).send(message(topic, namespace));
        }

        for (String namespace : inboxes.keySet()) {
            inboxes.get(namespace).expect(List.of(namespace));
            assertEquals(topic, inboxes.get(namespace).messages().get(0).getTopic());
            assertEquals(List.of(namespace), bodies(stored(namespace + "%" + topic, 1)));
            assertTrue(Admin.groups().contains(namespace + "%" + group));
        }
        assertRefused(Code.NO_TOPIC, () -> Admin.route(topic));
    }
}
