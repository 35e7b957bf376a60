import static support.Checks.awaitEquals;
import static support.Messages.message;
import static support.Names.unique;

import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.junit.jupiter.api.Test;
import support.Admin;
import support.Fixture;

class TraceTest extends Fixture {
    private static final String DEFAULT_TRACE_TOPIC = "RMQ_SYS_TRACE_TOPIC";

    @Test
    void aSendAndItsConsumptionAreTracedInTheDefaultTopic() throws Exception {
        assertTracedIn(DEFAULT_TRACE_TOPIC);
    }

    @Test
    void aSendAndItsConsumptionAreTracedInAChosenTopic() throws Exception {
        assertTracedIn(Admin.newTopic(1));
    }

    private void assertTracedIn(String traceTopic) throws Exception {
        String topic = Admin.newTopic(1);
        var producer = clients.start(new DefaultMQProducer(unique("producers"), true, traceTopic));
        var consumer = new DefaultMQPushConsumer(group, true, traceTopic);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(topic, "*");

        String id = producer.send(message(topic, "traced")).getMsgId();
        clients.listen(consumer).expect(List.of("traced"));

        awaitEquals(List.of("Pub", "SubAfter", "SubBefore"), () -> Admin.traceSteps(traceTopic, id));
    }
}
