import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Consumer;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.RPCHook;

/** Drives rocketmq-client, of version 4.9 or 5. */
public class RemotingLoad extends Load {
    RemotingLoad(String[] arguments) {
        super(arguments);
    }

    public static void main(String[] arguments) {
        new RemotingLoad(arguments).run();
    }

    RPCHook signer() {
        return null;
    }

    @Override
    Sender startProducer(String role, String topic, String name) throws MQClientException {
        if (role.equals("transact")) {
            var producer = configure(new TransactionMQProducer(name), name);
            // A retry could store a second half message, which a check-back would commit too.
            producer.setRetryTimesWhenSendFailed(0);
            producer.setTransactionListener(new Outcomes());
            producer.start();
            return body -> {
                place(producer.sendMessageInTransaction(new Message(topic, body), null));
                return Place.UNKNOWN;
            };
        }
        var producer = configure(new DefaultMQProducer(name, signer()), name);
        producer.start();
        return switch (role) {
            case "produce" -> body -> place(producer.send(new Message(topic, body)));
            case "repeat" -> body -> {
                // The message keeps the unique key that its first send gave it.
                var message = new Message(topic, body);
                return repeating(same -> place(producer.send(message))).send(body);
            };
            case "order" -> repeating(body -> place(producer.send(new Message(topic, body),
                    (queues, message, key) -> queues.get((int) (numberOf(body) % KEYS) % queues.size()), null)));
            default -> throw new UnsupportedOperationException(role);
        };
    }

    @Override
    void startConsumer(String topic, String name, boolean isOrdered) throws MQClientException {
        var consumer = configure(new DefaultMQPushConsumer(name, signer(), new AllocateMessageQueueAveragely()), name);
        consumer.subscribe(topic, "*");
        Consumer<MessageExt> report = it -> delivered(name, it.getBody(), new Place(it.getQueueId(), it.getQueueOffset()));
        if (isOrdered) {
            consumer.registerMessageListener((MessageListenerOrderly) (batch, context) -> {
                batch.forEach(report);
                return ConsumeOrderlyStatus.SUCCESS;
            });
        } else {
            consumer.registerMessageListener((MessageListenerConcurrently) (batch, context) -> {
                batch.forEach(report);
                return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
            });
        }
        consumer.start();
    }

    private <T extends ClientConfig> T configure(T client, String name) {
        client.setNamesrvAddr(addresses);
        client.setInstanceName(name);
        if (pollMillis > 0) {
            client.setPollNameServerInterval(pollMillis);
            client.setHeartbeatBrokerInterval(pollMillis);
            client.setPullTimeDelayMillsWhenException(pollMillis);
        }
        return client;
    }

    private static Place place(SendResult result) {
        if (result.getSendStatus() != SendStatus.SEND_OK) {
            throw new IllegalStateException(result.toString());
        }
        return new Place(result.getMessageQueue().getQueueId(), result.getQueueOffset());
    }

    private static final class Outcomes implements TransactionListener {
        private final Set<Long> committed = ConcurrentHashMap.newKeySet();
        /** A check-back may come before the answer to the send. */
        private volatile long lastDecided = -1;

        @Override
        public LocalTransactionState executeLocalTransaction(Message half, Object argument) {
            long number = numberOf(half.getBody());
            if (number % 3 != 0) {
                committed.add(number);
            }
            lastDecided = number;
            return number % 3 == 2 ? LocalTransactionState.UNKNOW : outcome(number);
        }

        @Override
        public LocalTransactionState checkLocalTransaction(MessageExt half) {
            long number = numberOf(half.getBody());
            return number > lastDecided ? LocalTransactionState.UNKNOW : outcome(number);
        }

        private LocalTransactionState outcome(long number) {
            return committed.contains(number)
                    ? LocalTransactionState.COMMIT_MESSAGE
                    : LocalTransactionState.ROLLBACK_MESSAGE;
        }
    }
}
