import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static support.Checks.assertRefused;
import static support.Names.queue;

import java.util.Map;
import org.junit.jupiter.api.Test;
import support.Admin;
import support.Broker;
import support.Code;
import support.Fixture;
import support.RingmqOnly;

/** What version 4 of the client would get wrong if the broker let it. */
class OldClientTest extends Fixture {
    private static final int UPDATE_STATIC_TOPIC = 513;
    /** With -1, which means "no offset", a consumer starts at the queue's end. */
    private static final long OFFSET_UNKNOWN = -2;

    @Test
    @RingmqOnly("RocketMQ answers, and this client takes any error for \"no offset\"")
    void aFailedOffsetQueryIsNotTakenForNoOffset() throws Exception {
        String topic = Admin.newTopic(1);

        assertEquals(OFFSET_UNKNOWN, clients.puller(group).fetchConsumeOffset(queue(topic, 7), true));
    }

    @Test
    @RingmqOnly("RocketMQ lets this client take physical queues for logic ones")
    void aStaticTopicIsRefusedWithTheReason() throws Exception {
        String topic = group + "-static";
        String mapping = """
                {"topic":"%1$s","bname":"%2$s","epoch":1,"totalQueues":1,"scope":"__global__","hostedQueues":{"0":[
                {"gen":0,"bname":"%2$s","queueId":0,"logicOffset":0,"startOffset":0,"endOffset":-1}]}}"""
                .formatted(topic, Broker.NAME);
        Map<String, Object> fields = Map.of("topic", topic, "readQueueNums", 1, "writeQueueNums", 1, "perm", 6);
        assertEquals(Code.SUCCESS, Admin.invoke(UPDATE_STATIC_TOPIC, mapping, fields).getCode());
        var puller = clients.puller(group);

        String cause = assertRefused(Code.NO_PERMISSION, () -> puller.pull(queue(topic, 0), "*", 0, 1));

        assertTrue(cause.contains("does not know logic queues"), cause);
    }
}
