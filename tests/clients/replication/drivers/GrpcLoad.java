import java.util.Map;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;

/** Drives rocketmq-client-java, always at its defaults. */
public final class GrpcLoad extends Load {
    private static final ClientServiceProvider PROVIDER = ClientServiceProvider.loadService();

    private GrpcLoad(String[] arguments) {
        super(arguments);
    }

    public static void main(String[] arguments) {
        new GrpcLoad(arguments).run();
    }

    @Override
    Sender startProducer(String role, String topic, String name) throws ClientException {
        var producer = PROVIDER.newProducerBuilder().setClientConfiguration(configuration()).setTopics(topic).build();
        Sender sender = body -> {
            var message = PROVIDER.newMessageBuilder().setTopic(topic).setBody(body);
            if (role.equals("order")) {
                message.setMessageGroup("key-" + numberOf(body) % KEYS);
            }
            producer.send(message.build());
            return Place.UNKNOWN;
        };
        return switch (role) {
            case "produce" -> sender;
            case "order" -> repeating(sender);
            default -> throw new UnsupportedOperationException(role);
        };
    }

    /** Whether it keeps order is its group's setting. */
    @Override
    void startConsumer(String topic, String name, boolean isOrdered) throws ClientException {
        PROVIDER.newPushConsumerBuilder()
                .setClientConfiguration(configuration())
                .setConsumerGroup(name)
                .setSubscriptionExpressions(Map.of(topic, FilterExpression.SUB_ALL))
                .setMessageListener(view -> {
                    var buffer = view.getBody();
                    byte[] body = new byte[buffer.remaining()];
                    buffer.get(body);
                    delivered(name, body, Place.UNKNOWN);
                    return ConsumeResult.SUCCESS;
                })
                .build();
    }

    private ClientConfiguration configuration() {
        var builder = ClientConfiguration.newBuilder().setEndpoints(addresses);
        if (USER != null) {
            builder.setCredentialProvider(new StaticSessionCredentialsProvider(USER, SECRET));
        }
        return builder.build();
    }
}
