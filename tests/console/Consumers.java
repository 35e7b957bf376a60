import java.util.concurrent.locks.LockSupport;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.remoting.protocol.heartbeat.MessageModel;

/** Push consumers of the topic "orders" at the name server that is given, until they are killed. */
public final class Consumers {
  public static void main(String[] arguments) throws MQClientException {
    start(arguments[0], "billing", MessageModel.CLUSTERING, "poison");
    start(arguments[0], "stock", MessageModel.CLUSTERING, null);
    start(arguments[0], "caches", MessageModel.BROADCASTING, null);
    System.out.println("ready");
  }

  /** The consumer never finishes a message whose tag is {@code stuckOn}. */
  private static void start(String nameServer, String group, MessageModel model, String stuckOn)
      throws MQClientException {
    DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(group);
    consumer.setNamesrvAddr(nameServer);
    consumer.setClientIP("127.0.0.1");
    consumer.setInstanceName(group);
    consumer.setMessageModel(model);
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    consumer.setPersistConsumerOffsetInterval(200);
    consumer.subscribe("orders", "*");
    MessageListenerConcurrently listener =
        (messages, context) -> {
          while (messages.get(0).getTags().equals(stuckOn)) {
            LockSupport.park();
          }
          return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        };
    consumer.registerMessageListener(listener);
    consumer.start();
  }
}
