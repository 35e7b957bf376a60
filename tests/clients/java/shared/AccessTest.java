import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static support.Checks.assertRefused;
import static support.Checks.awaitEquals;
import static support.Messages.bodies;
import static support.Messages.body;
import static support.Messages.keyed;
import static support.Messages.message;
import static support.Names.queue;
import static support.Names.unique;

import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.SerializeType;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import support.Admin;
import support.Clients;
import support.Code;
import support.Fixture;
import support.Names;
import support.RingmqOnly;
import support.Users;

/** Runs against a broker with access control. Each client has the least rights that docs/security.md names. */
class AccessTest extends Fixture {
    @ParameterizedTest
    @EnumSource(SerializeType.class)
    void aProducerSendsOnlyWhereItMay(SerializeType encoding) throws Exception {
        String topic = Admin.newTopic(1);
        String other = Admin.newTopic(1);
        var producer = producerAs(encoded(encoding, Users.allowed(Map.of("Topic:" + topic, "Pub"))));

        producer.send(keyed(topic, "größe", "single"));
        producer.send(List.of(message(topic, "batch")));
        String remark = assertRefused(Code.NO_PERMISSION, () -> producer.send(message(other, "lost"), queue(other, 0)));

        assertTrue(remark.contains("Topic:" + other), remark);
        assertEquals(List.of("single", "batch"), bodies(stored(topic, 2)));
        assertEquals(0, end(queue(other, 0)));
    }

    @Test
    @RingmqOnly("its name server gives routes to anyone")
    void aStrangerFindsNoRoute() throws Exception {
        String topic = Admin.newTopic(1);

        for (var producer : List.of(producerAs(null), producerAs(Users.signer("admin", "guess")))) {
            assertThrows(MQClientException.class, () -> producer.send(message(topic, "lost")));
            assertRefused(Code.NO_PERMISSION, () -> producer.fetchPublishMessageQueues(topic));
        }
    }

    @Test
    void aConsumerRetriesAndCommitsWithRightsOnItsGroupAndTopicAlone() throws Exception {
        String topic = Admin.newTopic(1);
        Admin.createTopic(Names.retryTopic(group), 1);
        var attempts = new CopyOnWriteArrayList<Integer>();
        var consumer = Clients.pushConsumer(group, topic, "*", consumerOf(topic));
        consumer.registerMessageListener((MessageListenerConcurrently) (batch, context) -> {
            attempts.add(batch.get(0).getReconsumeTimes());
            context.setDelayLevelWhenNextConsume(1);
            return attempts.size() == 1 ? ConsumeConcurrentlyStatus.RECONSUME_LATER : ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        clients.start(consumer);

        send(message(topic, "hard"));

        awaitEquals(List.of(0, 1), () -> attempts);
        awaitEquals(1L, () -> Admin.committed(group, queue(topic, 0)));
    }

    @Test
    void anOrderlyConsumerLocksItsQueues() throws Exception {
        String topic = Admin.newTopic(1);
        var sent = fill(topic, 1, List.of("first", "second"));
        var received = new CopyOnWriteArrayList<String>();
        var consumer = Clients.pushConsumer(group, topic, "*", consumerOf(topic));
        consumer.registerMessageListener((MessageListenerOrderly) (batch, context) -> {
            received.addAll(bodies(batch));
            return ConsumeOrderlyStatus.SUCCESS;
        });

        clients.start(consumer);

        awaitEquals(sent, () -> received);
    }

    @Test
    void aConsumerReadsNoOtherTopicByPullOrByKey() throws Exception {
        String topic = Admin.newTopic(1);
        String other = Admin.newTopic(1);
        send(keyed(topic, "key", "open"));
        send(keyed(other, "key", "private"));
        var consumer = clients.start(new DefaultMQPullConsumer(group, consumerOf(topic)));

        awaitEquals("open", () -> body(consumer.queryMessage(topic, "key", 1, 0, Long.MAX_VALUE).getMessageList().get(0)));
        assertRefused(Code.NO_PERMISSION, () -> consumer.pull(queue(other, 0), "*", 0, 1));
        assertThrows(MQClientException.class, () -> consumer.queryMessage(other, "key", 1, 0, Long.MAX_VALUE));
    }

    @Test
    @RingmqOnly("it answers with an error, which Java 4.9 takes for a group without an offset")
    void aRefusedOffsetQueryDoesNotSkipTheBacklog() throws Exception {
        String topic = Admin.newTopic(1);
        fill(topic, 1, List.of("backlog"));
        // It may ask for the queue's end, but not for the group's offset.
        var consumer = Clients.pushConsumer(group, topic, "*", Users.allowed(Map.of("Topic:" + topic, "Sub")));
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_LAST_OFFSET);
        clients.listen(consumer);
        var rebalance = consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl();

        // Java 4.9 reports a failure as -1, and Java 5 throws. Both try again at the next rebalance.
        try {
            assertEquals(-1, rebalance.computePullFromWhereWithException(queue(topic, 0)));
        } catch (MQClientException failure) {
            assertTrue(failure.getMessage().contains("Failed to query consume offset"), failure.getMessage());
        }
    }

    @Test
    void aTransactionEndsAtOnceOrWhenChecked() throws Exception {
        String topic = Admin.newTopic(1);
        var producer = new TransactionMQProducer(unique("producers"), Users.allowed(Map.of("Topic:" + topic, "Pub")));
        producer.setTransactionListener(new TransactionListener() {
            @Override
            public LocalTransactionState executeLocalTransaction(Message half, Object outcome) {
                return (LocalTransactionState) outcome;
            }

            @Override
            public LocalTransactionState checkLocalTransaction(MessageExt half) {
                return body(half).equals("checked") ? LocalTransactionState.COMMIT_MESSAGE : LocalTransactionState.UNKNOW;
            }
        });
        clients.start(producer);

        producer.sendMessageInTransaction(message(topic, "at once"), LocalTransactionState.COMMIT_MESSAGE);
        producer.sendMessageInTransaction(message(topic, "checked"), LocalTransactionState.UNKNOW);

        assertEquals(List.of("at once", "checked"), bodies(stored(topic, 2)));
    }

    private RPCHook consumerOf(String topic) throws Exception {
        return Users.allowed(Map.of("Topic:" + topic, "Sub", "Group:" + group, "Sub"));
    }

    private DefaultMQProducer producerAs(RPCHook signer) throws MQClientException {
        return clients.start(new DefaultMQProducer(unique("producers"), signer));
    }

    private static RPCHook encoded(SerializeType encoding, RPCHook signer) {
        return new RPCHook() {
            @Override
            public void doBeforeRequest(String address, RemotingCommand request) {
                request.setSerializeTypeCurrentRPC(encoding);
                signer.doBeforeRequest(address, request);
            }

            @Override
            public void doAfterResponse(String address, RemotingCommand request, RemotingCommand response) {}
        };
    }
}
