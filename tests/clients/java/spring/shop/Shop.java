package shop;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.spring.annotation.ConsumeMode;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.messaging.Message;
import org.springframework.stereotype.Component;

/** An ordinary application of RocketMQ's Spring Boot starter. It knows nothing of the broker but an address. */
@SpringBootApplication
public class Shop {
    public abstract static class Recorder implements RocketMQListener<String> {
        public final List<String> received = new CopyOnWriteArrayList<>();

        @Override
        public void onMessage(String text) {
            received.add(text);
        }
    }

    @Component
    @RocketMQMessageListener(topic = "orders", consumerGroup = "billing")
    public static class Billing extends Recorder {}

    @Component
    @RocketMQMessageListener(topic = "reminders", consumerGroup = "mailing", selectorExpression = "due", enableMsgTrace = true)
    public static class Mailing extends Recorder {}

    @Component
    @RocketMQMessageListener(topic = "steps", consumerGroup = "shipping", consumeMode = ConsumeMode.ORDERLY)
    public static class Shipping extends Recorder {}

    @Component
    @RocketMQMessageListener(topic = "refunds", consumerGroup = "refunding", maxReconsumeTimes = 1, delayLevelWhenNextConsume = 1)
    public static class Refunding extends Recorder {
        public volatile boolean isBankOpen;

        @Override
        public void onMessage(String text) {
            super.onMessage(isBankOpen ? text + " paid" : text + " failed");
            if (!isBankOpen) {
                throw new IllegalStateException("the bank is closed");
            }
        }
    }

    @RocketMQTransactionListener
    public static class Checkout implements RocketMQLocalTransactionListener {
        @Override
        @SuppressWarnings("rawtypes")
        public RocketMQLocalTransactionState executeLocalTransaction(Message half, Object outcome) {
            return (RocketMQLocalTransactionState) outcome;
        }

        @Override
        @SuppressWarnings("rawtypes")
        public RocketMQLocalTransactionState checkLocalTransaction(Message half) {
            boolean isPaid = new String((byte[]) half.getPayload(), UTF_8).equals("paid late");
            return isPaid ? RocketMQLocalTransactionState.COMMIT : RocketMQLocalTransactionState.UNKNOWN;
        }
    }
}
