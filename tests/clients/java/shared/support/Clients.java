package support;

import static support.Names.unique;

import java.util.ArrayDeque;
import java.util.Deque;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.remoting.RPCHook;

/** Starts the clients of one test, and shuts them down after it. */
public final class Clients {
    private final Deque<Runnable> shutdowns = new ArrayDeque<>();

    /** Gives the client an id and connections of its own, as if it were another process. */
    public static <T extends ClientConfig> T isolate(T client) {
        client.setNamesrvAddr(Broker.NAME_SERVER);
        client.setInstanceName(unique("client"));
        client.setMqClientApiTimeout((int) Admin.TIMEOUT_MILLIS);
        // A restarted broker knows a client only from its next heartbeat, by default 30 s later.
        client.setHeartbeatBrokerInterval(1_000);
        return client;
    }

    public DefaultMQProducer producer() throws MQClientException {
        return start(new DefaultMQProducer(unique("producers"), Users.ADMIN));
    }

    public <T extends DefaultMQProducer> T start(T producer) throws MQClientException {
        // A retry would hide a failure, and could store a message twice.
        producer.setRetryTimesWhenSendFailed(0);
        producer.setRetryTimesWhenSendAsyncFailed(0);
        producer.setSendMsgTimeout((int) Admin.TIMEOUT_MILLIS);
        isolate(producer).start();
        shutdowns.push(producer::shutdown);
        return producer;
    }

    /** Not yet started, so that the test can configure it. */
    public static DefaultMQPushConsumer pushConsumer(String group, String topic, String tags) throws MQClientException {
        return pushConsumer(group, topic, tags, Users.ADMIN);
    }

    public static DefaultMQPushConsumer pushConsumer(String group, String topic, String tags, RPCHook signer)
            throws MQClientException {
        var consumer = new DefaultMQPushConsumer(group, signer, new AllocateMessageQueueAveragely());
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(topic, tags);
        return consumer;
    }

    public Inbox listen(String group, String topic) throws MQClientException {
        return listen(pushConsumer(group, topic, "*"));
    }

    public Inbox listen(DefaultMQPushConsumer consumer) throws MQClientException {
        var inbox = new Inbox();
        consumer.registerMessageListener(inbox);
        start(consumer);
        return inbox;
    }

    public DefaultMQPushConsumer start(DefaultMQPushConsumer consumer) throws MQClientException {
        consumer.setConsumeThreadMin(2);
        consumer.setAwaitTerminationMillisWhenShutdown(5_000);
        isolate(consumer).start();
        shutdowns.push(consumer::shutdown);
        return consumer;
    }

    public DefaultLitePullConsumer start(DefaultLitePullConsumer consumer) throws MQClientException {
        isolate(consumer).start();
        shutdowns.push(consumer::shutdown);
        return consumer;
    }

    public DefaultMQPullConsumer puller(String group) throws MQClientException {
        return start(new DefaultMQPullConsumer(group, Users.ADMIN));
    }

    public DefaultMQPullConsumer start(DefaultMQPullConsumer consumer) throws MQClientException {
        isolate(consumer).start();
        shutdowns.push(consumer::shutdown);
        return consumer;
    }

    void shutDown() {
        shutdowns.forEach(Runnable::run);
    }
}
