package support;

import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.common.message.MessageQueue;

/** Names of topics, groups and queues. */
public final class Names {
    private static final AtomicInteger COUNTER = new AtomicInteger();

    private Names() {}

    /** A name that no other test uses. */
    public static String unique(String prefix) {
        return prefix + "-" + COUNTER.incrementAndGet();
    }

    public static MessageQueue queue(String topic, int id) {
        return new MessageQueue(topic, Broker.NAME, id);
    }

    public static String retryTopic(String group) {
        return "%RETRY%" + group;
    }

    public static String deadLetterTopic(String group) {
        return "%DLQ%" + group;
    }
}
