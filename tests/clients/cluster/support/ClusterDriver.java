import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.SocketAddress;
import java.net.UnknownHostException;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyContext;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.hook.SendMessageContext;
import org.apache.rocketmq.client.hook.SendMessageHook;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.common.message.MessageType;
import support.Mqadmin;

/**
 * Drives rocketmq-client and mqadmin for clients.py. Unlike the other drivers it says where each message is stored,
 * and its clients notice a change of the cluster within a second.
 */
public final class ClusterDriver extends Driver {
    private static final int POLL_MILLIS = 1_000;

    private record Stored(String id, String recallHandle, String address, int queue, long offset) {}

    private final Map<String, TransactionMQProducer> producers = new ConcurrentHashMap<>();
    private final Map<String, DefaultMQPushConsumer> consumers = new ConcurrentHashMap<>();
    private final Transactions transactions = new Transactions();
    /** The consumers that no longer fail the body `retry`. */
    private final Set<String> succeeding = ConcurrentHashMap.newKeySet();

    private ClusterDriver() {}

    public static void main(String[] arguments) throws IOException {
        System.setProperty("rocketmq.client.rebalance.waitInterval", String.valueOf(POLL_MILLIS));
        new ClusterDriver().serve(arguments[0]);
    }

    @Override
    Object run(Command command) throws Exception {
        String name = command.client();
        switch (command.command()) {
            case "producer" -> startProducer(command);
            case "push_consumer", "orderly_consumer" -> startConsumer(command);
            case "send" -> {
                return stored(send(producers.get(name), command));
            }
            case "begin" -> {
                return stored(transactions.begin(producers.get(name), command.message()));
            }
            case "decide" -> transactions.committed.add(command.id());
            case "commit" -> transactions.commit(producers.get(name), command.id());
            case "recall" -> producers.get(name).recallMessage(command.topics().get(0), command.handle());
            case "stop_failing" -> succeeding.add(name);
            case "close" -> consumers.remove(name).shutdown();
            case "mqadmin" -> {
                return Mqadmin.run(command.words().toArray(String[]::new), null);
            }
            default -> throw new UnsupportedOperationException(command.command());
        }
        return null;
    }

    private void startProducer(Command command) throws MQClientException {
        var producer = isolate(new TransactionMQProducer(command.client()), command);
        // Otherwise a silent broker uses up the time in which another could be tried.
        producer.setSendMsgMaxTimeoutPerRequest(3_000);
        producer.setSendMsgTimeout(20_000);
        producer.setRetryTimesWhenSendFailed(5);
        producer.setTransactionListener(transactions);
        producer.getDefaultMQProducerImpl().registerSendMessageHook(transactions);
        producer.start();
        producers.put(command.client(), producer);
    }

    private void startConsumer(Command command) throws MQClientException {
        String name = command.client();
        var consumer = isolate(new DefaultMQPushConsumer(command.group()), command);
        consumer.subscribe(command.topics().get(0), "*");
        consumer.setConsumeThreadMin(2);
        consumer.setMaxReconsumeTimes(1_000);
        consumer.setPullTimeDelayMillsWhenException(POLL_MILLIS);
        if (command.command().equals("orderly_consumer")) {
            consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
            consumer.registerMessageListener((MessageListenerOrderly) (batch, context) -> {
                callBack(name, describe(batch.get(0)));
                return ConsumeOrderlyStatus.SUCCESS;
            });
        } else {
            consumer.registerMessageListener(
                    (MessageListenerConcurrently) (batch, context) -> consume(name, describe(batch.get(0)), context));
        }
        consumer.start();
        consumers.put(name, consumer);
    }

    private ConsumeConcurrentlyStatus consume(String client, Message message, ConsumeConcurrentlyContext context) {
        if (new String(message.bytes(), UTF_8).equals("retry") && !succeeding.contains(client)) {
            callBack(client + "-failures", message);
            context.setDelayLevelWhenNextConsume(1);
            return ConsumeConcurrentlyStatus.RECONSUME_LATER;
        }
        callBack(client, message);
        return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
    }

    private static <T extends ClientConfig> T isolate(T client, Command command) {
        client.setNamesrvAddr(command.address());
        client.setInstanceName(command.client());
        client.setPollNameServerInterval(POLL_MILLIS);
        client.setHeartbeatBrokerInterval(POLL_MILLIS);
        client.setPersistConsumerOffsetInterval(POLL_MILLIS);
        return client;
    }

    private static SendResult send(TransactionMQProducer producer, Command command) throws Exception {
        var message = build(command.message());
        if (command.broker() != null) {
            return producer.send(message, new MessageQueue(message.getTopic(), command.broker(), 0));
        }
        String key = command.message().group();
        return key == null ? producer.send(message) : producer.send(message, new SelectMessageQueueByHash(), key);
    }

    private static org.apache.rocketmq.common.message.Message build(Message fields) {
        var message = new org.apache.rocketmq.common.message.Message(fields.topic(), fields.bytes());
        Optional.ofNullable(fields.deliverAt()).ifPresent(seconds -> message.setDeliverTimeMs(seconds * 1000));
        return message;
    }

    private static Stored stored(SendResult result) throws UnknownHostException {
        if (result.getSendStatus() != SendStatus.SEND_OK) {
            throw new IllegalStateException(result.toString());
        }
        String address = text(MessageDecoder.decodeMessageId(result.getOffsetMsgId()).getAddress());
        int queue = result.getMessageQueue().getQueueId();
        return new Stored(result.getMsgId(), result.getRecallHandle(), address, queue, result.getQueueOffset());
    }

    private static Message describe(MessageExt message) {
        var place = Map.of(
                "address", text(message.getStoreHost()),
                "queue", String.valueOf(message.getQueueId()),
                "offset", String.valueOf(message.getQueueOffset()));
        String body = Base64.getEncoder().encodeToString(message.getBody());
        int attempt = message.getReconsumeTimes() + 1;
        return new Message(
                message.getTopic(), body, null, List.of(), place, null, null, null, null, message.getMsgId(), attempt);
    }

    private static String text(SocketAddress address) {
        var socket = (InetSocketAddress) address;
        return socket.getAddress().getHostAddress() + ":" + socket.getPort();
    }

    /** Keeps each transaction open until it is told otherwise. A hook, since the API hides a half message's id. */
    private static final class Transactions implements TransactionListener, SendMessageHook {
        final Set<String> committed = ConcurrentHashMap.newKeySet();
        private final Map<String, SendMessageContext> halves = new ConcurrentHashMap<>();

        SendResult begin(TransactionMQProducer producer, Message message) throws MQClientException {
            return halves.get(producer.sendMessageInTransaction(build(message), null).getMsgId()).getSendResult();
        }

        void commit(TransactionMQProducer producer, String id) throws Exception {
            committed.add(id);
            SendMessageContext half = halves.get(id);
            producer.getDefaultMQProducerImpl()
                    .endTransaction(half.getMessage(), half.getSendResult(), LocalTransactionState.COMMIT_MESSAGE, null);
        }

        @Override
        public LocalTransactionState executeLocalTransaction(
                org.apache.rocketmq.common.message.Message half, Object argument) {
            return LocalTransactionState.UNKNOW;
        }

        @Override
        public LocalTransactionState checkLocalTransaction(MessageExt half) {
            return committed.contains(half.getTransactionId())
                    ? LocalTransactionState.COMMIT_MESSAGE
                    : LocalTransactionState.UNKNOW;
        }

        @Override
        public String hookName() {
            return "halves";
        }

        @Override
        public void sendMessageBefore(SendMessageContext context) {}

        @Override
        public void sendMessageAfter(SendMessageContext context) {
            if (context.getMsgType() == MessageType.Trans_Msg_Half && context.getSendResult() != null) {
                halves.put(context.getSendResult().getMsgId(), context);
            }
        }
    }
}
