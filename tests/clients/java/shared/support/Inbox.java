package support;

import static support.Checks.awaitEquals;
import static support.Messages.bodies;
import static support.Messages.sorted;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyContext;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.common.message.MessageExt;

/** A listener that accepts and records all that a push consumer receives. */
public final class Inbox implements MessageListenerConcurrently {
    private final List<MessageExt> received = new CopyOnWriteArrayList<>();

    @Override
    public ConsumeConcurrentlyStatus consumeMessage(List<MessageExt> batch, ConsumeConcurrentlyContext context) {
        received.addAll(batch);
        return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
    }

    public List<MessageExt> messages() {
        return List.copyOf(received);
    }

    public List<String> sortedBodies() {
        return sorted(bodies(messages()));
    }

    /** Waits for exactly these bodies, in any order. */
    public void expect(List<String> expected) throws InterruptedException {
        awaitEquals(sorted(expected), this::sortedBodies);
    }
}
