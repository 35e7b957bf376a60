import java.io.IOException;
import java.util.Base64;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageExt;

/** Drives rocketmq-client, as the other party in the tests that use both protocols. */
public final class RemotingDriver extends Driver {
    private static final int TIMEOUT_MILLIS = 20_000;

    private final Map<String, DefaultMQProducer> producers = new ConcurrentHashMap<>();

    private RemotingDriver() {}

    public static void main(String[] arguments) throws IOException {
        new RemotingDriver().serve(arguments[0]);
    }

    @Override
    Object run(Command command) throws Exception {
        switch (command.command()) {
            case "producer" -> startProducer(command);
            case "push_consumer" -> startConsumer(command);
            case "send" -> {
                return send(producers.get(command.client()), command);
            }
            default -> throw new UnsupportedOperationException(command.command());
        }
        return null;
    }

    private void startProducer(Command command) throws MQClientException {
        var producer = isolate(new DefaultMQProducer(command.client()), command);
        producer.setSendMsgTimeout(TIMEOUT_MILLIS);
        producer.start();
        producers.put(command.client(), producer);
    }

    private void startConsumer(Command command) throws MQClientException {
        var consumer = isolate(new DefaultMQPushConsumer(command.group()), command);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(command.topics().get(0), "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (batch, context) -> {
            batch.forEach(message -> callBack(command.client(), describe(message)));
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
    }

    /** Only the deprecated kind of namespace changes names, and it is the one that Spring sets. */
    @SuppressWarnings("deprecation")
    private static <T extends ClientConfig> T isolate(T client, Command command) {
        client.setNamespace(command.namespace());
        client.setNamesrvAddr(command.address());
        client.setInstanceName(command.client());
        client.setMqClientApiTimeout(TIMEOUT_MILLIS);
        return client;
    }

    private static Receipt send(DefaultMQProducer producer, Command command) throws Exception {
        Message fields = command.message();
        var message = new org.apache.rocketmq.common.message.Message(
                fields.topic(), fields.tag(), String.join(" ", fields.keys()), fields.bytes());
        fields.properties().forEach(message::putUserProperty);
        Optional.ofNullable(fields.group())
                .ifPresent(group -> MessageAccessor.putProperty(message, MessageConst.PROPERTY_SHARDING_KEY, group));
        Optional.ofNullable(fields.deliverAt()).ifPresent(seconds -> message.setDeliverTimeMs(seconds * 1000));
        Optional.ofNullable(command.codec()).map(CompressionType::of).ifPresent(producer::setCompressType);
        return new Receipt(producer.send(message).getMsgId(), null);
    }

    private static Message describe(MessageExt message) {
        var properties = new HashMap<>(message.getProperties());
        properties.keySet().removeAll(MessageConst.STRING_HASH_SET);
        return new Message(
                message.getTopic(),
                Base64.getEncoder().encodeToString(message.getBody()),
                message.getTags(),
                message.getKeys() == null ? List.of() : List.of(message.getKeys().split(" ")),
                properties,
                message.getProperty(MessageConst.PROPERTY_SHARDING_KEY),
                message.getDeliverTimeMs() / 1000,
                null,
                null,
                message.getMsgId(),
                message.getReconsumeTimes() + 1);
    }
}
