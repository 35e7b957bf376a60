import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static support.Checks.assertRefused;
import static support.Messages.message;
import static support.Names.queue;
import static support.Names.unique;

import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageConst;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import support.Admin;
import support.Broker;
import support.Code;
import support.Crash;
import support.Fixture;
import support.RingmqOnly;

/** Runs against a broker that checks message types on every protocol. */
class MessageTypeTest extends Fixture {
    private static final String ONLY_THE_PROXY_CHECKS = "RocketMQ checks types only in its Proxy";
    private static final List<String> TYPES = List.of("NORMAL", "FIFO", "DELAY", "TRANSACTION");

    @ParameterizedTest
    @ValueSource(strings = {"NORMAL", "FIFO", "DELAY", "TRANSACTION"})
    void aTopicReportsItsTypeAndTakesMessagesOfIt(String type) throws Exception {
        String topic = topicOf(type);

        assertEquals(type, Admin.API.examineTopicConfig(Broker.ADDRESS, topic).getAttributes().get("message.type"));
        assertEquals(SendStatus.SEND_OK, producer().send(messageOf(type, topic)).getSendStatus());
    }

    @Test
    void aTopicWithNoTypeTakesAll() throws Exception {
        String topic = Admin.newTopic(1);

        for (String type : TYPES) {
            assertEquals(SendStatus.SEND_OK, producer().send(messageOf(type, topic)).getSendStatus());
        }
    }

    @Test
    void anUnknownTypeIsRefused() {
        String topic = unique("topic");
        var config = new TopicConfig(topic);
        config.setAttributes(Map.of("+message.type", "SIDEWAYS"));

        assertThrows(MQClientException.class, () -> Admin.API.createAndUpdateTopicConfig(Broker.ADDRESS, config));

        assertRefused(Code.NO_TOPIC, () -> Admin.route(topic));
    }

    @Test
    @RingmqOnly(ONLY_THE_PROXY_CHECKS)
    void aMismatchIsRefusedWithBothTypesNamed() throws Exception {
        for (String declared : TYPES) {
            String topic = topicOf(declared);
            for (String sent : TYPES) {
                if (!sent.equals(declared)) {
                    assertMismatch(topic, declared, sent);
                }
            }
            assertEquals(0, end(queue(topic, 0)));
        }
    }

    @Crash
    @RingmqOnly(ONLY_THE_PROXY_CHECKS)
    void aTypeSurvivesARestart() throws Exception {
        String topic = topicOf("FIFO");

        Broker.killAndRestart();

        assertMismatch(topic, "FIFO", "NORMAL");
    }

    private void assertMismatch(String topic, String declared, String sent) {
        String remark = assertRefused(Code.ILLEGAL_MESSAGE, () -> send(messageOf(sent, topic)));
        assertTrue(remark.contains(declared) && remark.contains(sent), remark);
    }

    private static String topicOf(String type) throws Exception {
        var config = new TopicConfig(unique("topic"), 1, 1, Admin.READ | Admin.WRITE);
        config.setAttributes(Map.of("+message.type", type));
        Admin.putTopic(config);
        return config.getTopicName();
    }

    private Message messageOf(String type, String topic) {
        Message message = message(topic, type);
        switch (type) {
            case "FIFO" -> MessageAccessor.putProperty(message, MessageConst.PROPERTY_SHARDING_KEY, "order-1");
            case "DELAY" -> message.setDelayTimeSec(3_600);
            case "TRANSACTION" -> {
                MessageAccessor.putProperty(message, MessageConst.PROPERTY_TRANSACTION_PREPARED, "true");
                MessageAccessor.putProperty(message, MessageConst.PROPERTY_PRODUCER_GROUP, group);
            }
            default -> { }
        }
        return message;
    }
}
