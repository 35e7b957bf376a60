import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static support.Checks.awaitEquals;

import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.junit.jupiter.api.Test;

/** With its default settings, this client sends most requests to the broker's port less 2. */
class VipChannelTest {
    private static final String TOPIC = "vip-orders";

    @Test
    void messagesAreSentConsumedRetriedAndFound() throws Exception {
        var producer = configured(new DefaultMQProducer("vip-shop"));
        producer.setSendMsgTimeout(30_000);
        producer.start();
        var sent = producer.send(message("single"));
        assertEquals(SendStatus.SEND_OK, sent.getSendStatus());
        var batch = List.of(message("first of a batch"), message("failing"));
        assertEquals(SendStatus.SEND_OK, producer.send(batch).getSendStatus());

        Set<String> received = ConcurrentHashMap.newKeySet();
        var consumer = configured(new DefaultMQPushConsumer("vip-billing"));
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(TOPIC, "paid");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            String delivery = new String(messages.get(0).getBody(), UTF_8) + " " + messages.get(0).getReconsumeTimes();
            received.add(delivery);
            context.setDelayLevelWhenNextConsume(1);
            return delivery.equals("failing 0")
                    ? ConsumeConcurrentlyStatus.RECONSUME_LATER
                    : ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();

        awaitEquals(Set.of("single 0", "first of a batch 0", "failing 0", "failing 1"), () -> Set.copyOf(received));
        assertEquals("single", new String(producer.viewMessage(sent.getOffsetMsgId()).getBody(), UTF_8));
        consumer.shutdown();
        producer.shutdown();
    }

    private static <T extends ClientConfig> T configured(T client) {
        assertTrue(client.isVipChannelEnabled());
        client.setNamesrvAddr(System.getenv("NAMESRV_ADDR"));
        return client;
    }

    private static Message message(String body) {
        return new Message(TOPIC, "paid", body.getBytes(UTF_8));
    }
}
