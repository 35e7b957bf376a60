import static org.junit.jupiter.api.Assertions.assertEquals;
import static support.Checks.awaitEquals;
import static support.Messages.bodies;
import static support.Messages.body;
import static support.Messages.message;
import static support.Messages.sorted;
import static support.Messages.tagged;
import static support.Names.queue;
import static support.Names.unique;

import java.util.List;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Function;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageClientIDSetter;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import support.Admin;
import support.Broker;
import support.Compat;
import support.Crash;
import support.Fixture;
import support.RingmqOnly;

class TransactionTest extends Fixture {
    private static final int COMMIT = 8;
    private static final int ROLLBACK = 12;

    private final List<MessageExt> checked = new CopyOnWriteArrayList<>();
    private String topic;

    @BeforeEach
    void createTopic() throws Exception {
        topic = Admin.newTopic(1);
    }

    @Test
    void onlyACommittedMessageEntersTheQueue() throws Exception {
        var producer = transactionalProducer(half -> LocalTransactionState.UNKNOW);
        producer.sendMessageInTransaction(message(topic, "open"), LocalTransactionState.UNKNOW);
        producer.sendMessageInTransaction(message(topic, "undone"), LocalTransactionState.ROLLBACK_MESSAGE);

        var sent = producer.sendMessageInTransaction(
                tagged(topic, "paid", "done"), LocalTransactionState.COMMIT_MESSAGE);

        MessageExt read = stored(topic, 1).get(0);
        assertEquals(List.of("done", "paid", sent.getMsgId()), List.of(body(read), read.getTags(), read.getMsgId()));
    }

    @Test
    @RingmqOnly("RocketMQ takes the message that is sent on for a half message of its first producer")
    void aCommittedMessageThatIsSentOnIsPlainUnlessItBeginsATransaction() throws Exception {
        var producer = transactionalProducer(half -> LocalTransactionState.UNKNOW);
        producer.sendMessageInTransaction(message(topic, "paid"), LocalTransactionState.COMMIT_MESSAGE);
        MessageExt consumed = stored(topic, 1).get(0);

        send(consumed);
        producer.sendMessageInTransaction(consumed, LocalTransactionState.UNKNOW);

        assertEquals(2, end(queue(topic, 0)));
        assertEquals(null, stored(topic, 2).get(1).getProperty(MessageConst.PROPERTY_TRANSACTION_PREPARED));
    }

    @Test
    void aCheckBackSettlesAnOpenTransaction() throws Exception {
        var producer = transactionalProducer(half -> body(half).equals("yes")
                ? LocalTransactionState.COMMIT_MESSAGE
                : LocalTransactionState.ROLLBACK_MESSAGE);

        producer.sendMessageInTransaction(soonChecked("no"), LocalTransactionState.UNKNOW);
        var sent = producer.sendMessageInTransaction(soonChecked("yes"), LocalTransactionState.UNKNOW);

        awaitEquals(Set.of("no", "yes"), () -> Set.copyOf(bodies(checked)));
        assertEquals(List.of("yes"), bodies(stored(topic, 1)));
        MessageExt half = checked.stream().filter(each -> body(each).equals("yes")).findFirst().orElseThrow();
        assertEquals(List.of(topic, sent.getMsgId()), List.of(half.getTopic(), half.getTransactionId()));
    }

    @Test
    void anotherProducerOfTheGroupAnswersTheCheckBack() throws Exception {
        var first = transactionalProducer(half -> LocalTransactionState.UNKNOW);
        first.sendMessageInTransaction(soonChecked("orphan"), LocalTransactionState.UNKNOW);
        first.shutdown();

        startCommittingProducer();

        assertEquals(List.of("orphan"), bodies(stored(topic, 1)));
    }

    @Test
    @RingmqOnly("RocketMQ stores the message again at each commit, also after a rollback")
    void theFirstOutcomeIsFinal() throws Exception {
        SendResult committed = sendHalf("committed");
        SendResult rolledBack = sendHalf("rolled back");

        for (int outcome : List.of(COMMIT, COMMIT, ROLLBACK)) {
            end(committed, outcome, group, committed.getMsgId());
        }
        for (int outcome : List.of(ROLLBACK, COMMIT)) {
            end(rolledBack, outcome, group, rolledBack.getMsgId());
        }

        assertCommittedOnly("committed");
    }

    @Test
    void anotherGroupCannotCommit() throws Exception {
        SendResult half = sendHalf("guarded");

        end(half, COMMIT, unique("strangers"), half.getMsgId());

        assertCommittedOnly();
    }

    @Test
    @RingmqOnly("RocketMQ does not compare the unique key")
    void aCommitWithAnotherUniqueKeyIsIgnored() throws Exception {
        end(sendHalf("guarded"), COMMIT, group, MessageClientIDSetter.createUniqID());

        assertCommittedOnly();
    }

    @Crash
    void anOpenTransactionIsCheckedAfterARestart() throws Exception {
        var first = transactionalProducer(half -> LocalTransactionState.UNKNOW);
        first.sendMessageInTransaction(soonChecked("open"), LocalTransactionState.UNKNOW);
        first.shutdown();

        Broker.killAndRestart();
        startCommittingProducer();

        assertEquals(List.of("open"), bodies(stored(topic, 1)));
    }

    @Crash
    @RingmqOnly("RocketMQ stores the message again at each commit, also after a rollback")
    void outcomesStayFinalAfterARestart() throws Exception {
        SendResult rolledBack = sendHalf("rolled back");
        SendResult committed = sendHalf("committed");
        SendResult open = sendHalf("open");
        end(rolledBack, ROLLBACK, group, rolledBack.getMsgId());
        end(committed, COMMIT, group, committed.getMsgId());
        stored(topic, 1);

        Broker.killAndRestart();
        for (SendResult half : List.of(rolledBack, committed, open)) {
            end(half, COMMIT, group, half.getMsgId());
        }

        assertCommittedOnly("committed", "open");
    }

    /** The local transaction's outcome is the argument of each send. */
    private TransactionMQProducer transactionalProducer(Function<MessageExt, LocalTransactionState> answer)
            throws Exception {
        var producer = new TransactionMQProducer(group);
        producer.setTransactionListener(new TransactionListener() {
            @Override
            public LocalTransactionState executeLocalTransaction(Message message, Object outcome) {
                return (LocalTransactionState) outcome;
            }

            @Override
            public LocalTransactionState checkLocalTransaction(MessageExt half) {
                checked.add(half);
                return answer.apply(half);
            }
        });
        return clients.start(producer);
    }

    private void startCommittingProducer() throws Exception {
        // A producer sends heartbeats only to brokers whose route it has looked up.
        transactionalProducer(half -> LocalTransactionState.COMMIT_MESSAGE).maxOffset(queue(topic, 0));
    }

    private Message soonChecked(String body) {
        Message message = message(topic, body);
        MessageAccessor.putProperty(message, MessageConst.PROPERTY_CHECK_IMMUNITY_TIME_IN_SECONDS, "1");
        return message;
    }

    /** A plain send, because the transactional one hides the offset id. */
    private SendResult sendHalf(String body) throws Exception {
        Message message = message(topic, body);
        MessageAccessor.putProperty(message, MessageConst.PROPERTY_TRANSACTION_PREPARED, "true");
        MessageAccessor.putProperty(message, MessageConst.PROPERTY_PRODUCER_GROUP, group);
        return send(message);
    }

    private void end(SendResult half, int outcome, String producerGroup, String uniqueKey) throws Exception {
        var request = Compat.endTransactionRequest(topic);
        request.setProducerGroup(producerGroup);
        request.setCommitLogOffset(MessageDecoder.decodeMessageId(half.getOffsetMsgId()).getOffset());
        request.setTranStateTableOffset(half.getQueueOffset());
        request.setCommitOrRollback(outcome);
        request.setMsgId(uniqueKey);
        request.setTransactionId(uniqueKey);
        Admin.protocol().endTransactionOneway(Broker.ADDRESS, request, null, Admin.TIMEOUT_MILLIS);
    }

    /** Outcomes get no answer, so one more commit on their connection shows that they are done. */
    private void assertCommittedOnly(String... expected) throws Exception {
        SendResult marker = sendHalf("marker");
        end(marker, COMMIT, group, marker.getMsgId());

        assertEquals(sorted(List.of(expected), List.of("marker")), sorted(bodies(stored(topic, expected.length + 1))));
    }
}
