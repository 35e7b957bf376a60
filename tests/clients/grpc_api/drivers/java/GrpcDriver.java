import java.io.Closeable;
import java.io.IOException;
import java.time.Duration;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.FilterExpressionType;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;

/** Drives rocketmq-client-java. */
public final class GrpcDriver extends Driver {
    private static final ClientServiceProvider PROVIDER = ClientServiceProvider.loadService();
    /** The builder has no default for this. */
    private static final Duration POLL = Duration.ofSeconds(20);

    private final Map<String, Closeable> clients = new ConcurrentHashMap<>();
    private final Map<String, Transaction> transactions = new ConcurrentHashMap<>();
    private final Map<String, MessageView> received = new ConcurrentHashMap<>();

    private GrpcDriver() {}

    public static void main(String[] arguments) throws IOException {
        new GrpcDriver().serve(arguments[0]);
    }

    @Override
    Object run(Command command) throws Exception {
        String name = command.client();
        Closeable client = clients.get(name);
        switch (command.command()) {
            case "producer" -> clients.put(name, producer(command));
            case "simple_consumer" -> clients.put(name, simpleConsumer(command));
            case "push_consumer" -> clients.put(name, pushConsumer(command));
            case "send" -> {
                return receipt(((Producer) client).send(builder(command.message()).build()));
            }
            case "begin" -> {
                return begin((Producer) client, command.message());
            }
            case "commit" -> transactions.get(command.id()).commit();
            case "roll_back" -> transactions.get(command.id()).rollback();
            case "recall" -> {
                String topic = command.topics().get(0);
                return ((Producer) client).recallMessage(topic, command.handle()).getMessageId().toString();
            }
            case "receive" -> {
                List<MessageView> views = ((SimpleConsumer) client).receive(32, Duration.ofSeconds(command.seconds()));
                views.forEach(view -> received.put(name + view.getMessageId(), view));
                return views.stream().map(GrpcDriver::describe).toList();
            }
            case "ack" -> ((SimpleConsumer) client).ack(received.get(name + command.id()));
            case "change_invisibility" -> ((SimpleConsumer) client)
                    .changeInvisibleDuration(received.get(name + command.id()), Duration.ofSeconds(command.seconds()));
            case "close" -> client.close();
            default -> throw new UnsupportedOperationException(command.command());
        }
        return null;
    }

    private Closeable producer(Command command) throws ClientException {
        return PROVIDER.newProducerBuilder()
                .setClientConfiguration(configuration(command))
                .setTopics(command.topics().toArray(String[]::new))
                .setTransactionChecker(view -> callBack(command.client(), describe(view)).fails()
                        ? TransactionResolution.ROLLBACK
                        : TransactionResolution.COMMIT)
                .build();
    }

    private static Closeable simpleConsumer(Command command) throws ClientException {
        return PROVIDER.newSimpleConsumerBuilder()
                .setClientConfiguration(configuration(command))
                .setConsumerGroup(command.group())
                .setSubscriptionExpressions(subscriptions(command))
                .setAwaitDuration(POLL)
                .build();
    }

    private Closeable pushConsumer(Command command) throws ClientException {
        return PROVIDER.newPushConsumerBuilder()
                .setClientConfiguration(configuration(command))
                .setConsumerGroup(command.group())
                .setSubscriptionExpressions(subscriptions(command))
                .setMessageListener(view -> callBack(command.client(), describe(view)).fails()
                        ? ConsumeResult.FAILURE
                        : ConsumeResult.SUCCESS)
                .build();
    }

    private Receipt begin(Producer producer, Message message) throws ClientException {
        Transaction transaction = producer.beginTransaction();
        Receipt receipt = receipt(producer.send(builder(message).build(), transaction));
        transactions.put(receipt.id(), transaction);
        return receipt;
    }

    private static ClientConfiguration configuration(Command command) {
        var builder = ClientConfiguration.newBuilder().setEndpoints(command.address());
        if (command.namespace() != null) {
            builder.setNamespace(command.namespace());
        }
        if (command.user() != null) {
            builder.setCredentialProvider(new StaticSessionCredentialsProvider(command.user(), command.secret()));
        }
        return builder.build();
    }

    private static Map<String, FilterExpression> subscriptions(Command command) {
        var type = command.sql() ? FilterExpressionType.SQL92 : FilterExpressionType.TAG;
        return command.topics().stream()
                .collect(Collectors.toMap(topic -> topic, topic -> new FilterExpression(command.filter(), type)));
    }

    private static MessageBuilder builder(Message message) {
        MessageBuilder builder = PROVIDER.newMessageBuilder()
                .setTopic(message.topic())
                .setBody(message.bytes())
                .setKeys(message.keys().toArray(String[]::new));
        message.properties().forEach(builder::addProperty);
        Optional.ofNullable(message.tag()).ifPresent(builder::setTag);
        Optional.ofNullable(message.group()).ifPresent(builder::setMessageGroup);
        Optional.ofNullable(message.deliverAt()).ifPresent(seconds -> builder.setDeliveryTimestamp(seconds * 1000));
        Optional.ofNullable(message.priority()).ifPresent(builder::setPriority);
        Optional.ofNullable(message.liteTopic()).ifPresent(builder::setLiteTopic);
        return builder;
    }

    private static Receipt receipt(SendReceipt receipt) {
        return new Receipt(receipt.getMessageId().toString(), receipt.getRecallHandle());
    }

    private static Message describe(MessageView view) {
        return new Message(
                view.getTopic(),
                new String(Base64.getEncoder().encode(view.getBody()).array()),
                view.getTag().orElse(null),
                view.getKeys(),
                view.getProperties(),
                view.getMessageGroup().orElse(null),
                view.getDeliveryTimestamp().map(millis -> millis / 1000).orElse(null),
                null,
                null,
                view.getMessageId().toString(),
                view.getDeliveryAttempt());
    }
}
