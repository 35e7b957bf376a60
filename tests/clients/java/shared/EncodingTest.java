import static org.junit.jupiter.api.Assertions.assertTrue;
import static support.Checks.assertRefused;
import static support.Messages.message;
import static support.Messages.tagged;
import static support.Names.queue;
import static support.Names.unique;

import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.SerializeType;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import support.Admin;
import support.Code;
import support.Fixture;
import support.Inbox;

class EncodingTest extends Fixture {
    @ParameterizedTest
    @EnumSource(SerializeType.class)
    void producersAndConsumersWorkInEitherHeaderEncoding(SerializeType encoding) throws Exception {
        String topic = Admin.newTopic(2);
        var producer = clients.start(new DefaultMQProducer(unique("producers"), encodeAs(encoding)));
        var consumer = new DefaultMQPushConsumer(group, encodeAs(encoding), new AllocateMessageQueueAveragely());
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(topic, "größe");
        Inbox inbox = clients.listen(consumer);

        producer.send(tagged(topic, "other", "filtered"));
        producer.send(tagged(topic, "größe", "single"));
        producer.send(List.of(tagged(topic, "größe", "batch-1"), tagged(topic, "größe", "batch-2")));
        producer.sendOneway(tagged(topic, "größe", "one-way"));

        inbox.expect(List.of("single", "batch-1", "batch-2", "one-way"));
    }

    @ParameterizedTest
    @EnumSource(SerializeType.class)
    void aRefusalKeepsItsCodeAndRemarkInEitherHeaderEncoding(SerializeType encoding) throws Exception {
        String topic = Admin.newTopic(1);
        var producer = clients.start(new DefaultMQProducer(unique("producers"), encodeAs(encoding)));

        String remark = assertRefused(Code.INVALID_PARAMETER,
                () -> producer.send(message(topic, "lost"), queue(topic, 777)));

        assertTrue(remark.contains("777"), remark);
    }

    /** The client's own setting is global, so it would change the other tests too. */
    private static RPCHook encodeAs(SerializeType encoding) {
        return new RPCHook() {
            @Override
            public void doBeforeRequest(String address, RemotingCommand request) {
                request.setSerializeTypeCurrentRPC(encoding);
            }

            @Override
            public void doAfterResponse(String address, RemotingCommand request, RemotingCommand response) {}
        };
    }
}
