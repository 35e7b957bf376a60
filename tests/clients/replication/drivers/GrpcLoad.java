import java.util.Map;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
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
        if (!role.equals("produce")) {
            throw new UnsupportedOperationException(role);
        }
        var producer = PROVIDER.newProducerBuilder().setClientConfiguration(configuration()).setTopics(topic).build();
        return body -> {
            producer.send(PROVIDER.newMessageBuilder().setTopic(topic).setBody(body).build());
            return Place.UNKNOWN;
        };
    }

    @Override
    void startConsumer(String topic, String name) throws ClientException {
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
        return ClientConfiguration.newBuilder().setEndpoints(addresses).build();
    }
}
