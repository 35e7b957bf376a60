import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static support.Checks.assertRefused;
import static support.Messages.message;
import static support.Names.queue;

import java.io.IOException;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.util.Map;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.junit.jupiter.api.Test;
import support.Admin;
import support.Broker;
import support.Code;
import support.Fixture;

class BadInputTest extends Fixture {
    @Test
    void anUnknownRequestIsNotSupported() throws Exception {
        assertEquals(Code.NOT_SUPPORTED, Admin.invoke(31_999, "", Map.of()).getCode());
    }

    @Test
    void aSendToAQueueThatTheTopicLacksNamesTheQueue() throws Exception {
        String topic = Admin.newTopic(2);

        String remark = assertRefused(Code.INVALID_PARAMETER, () -> send(message(topic, "lost"), 777));

        assertTrue(remark.contains("777"), remark);
    }

    @Test
    void aPullFromAQueueThatTheTopicLacksNamesTheQueue() throws Exception {
        String topic = Admin.newTopic(2);

        String remark = assertRefused(Code.INVALID_PARAMETER,
                () -> clients.puller(group).pull(queue(topic, 777), "*", 0, 1));

        assertTrue(remark.contains("777"), remark);
    }

    @Test
    void aSendToAnIllegalNameIsRefused() throws Exception {
        assertEquals(Code.INVALID_PARAMETER, sendUnchecked("no spaces", "body").getCode());
        assertEquals(Code.INVALID_PARAMETER, sendUnchecked("x".repeat(128), "body").getCode());
    }

    @Test
    void aSendToASystemTopicIsRefused() throws Exception {
        assertEquals(Code.NO_PERMISSION, sendUnchecked("SCHEDULE_TOPIC_XXXX", "body").getCode());
    }

    @Test
    void anOversizedBodyIsRefusedAndNotStored() throws Exception {
        String topic = Admin.newTopic(1);

        assertEquals(Code.ILLEGAL_MESSAGE, sendUnchecked(topic, "x".repeat(5 << 20)).getCode());

        assertEquals(0, send(message(topic, "next")).getQueueOffset());
    }

    @Test
    void aMalformedFrameClosesOnlyItsOwnConnection() throws Exception {
        String topic = Admin.newTopic(1);
        send(message(topic, "before"));

        assertClosedAfter(ByteBuffer.allocate(12).putInt(8).putInt(4).put("{{{{".getBytes(UTF_8)));
        assertClosedAfter(ByteBuffer.allocate(12).putInt(8).putInt(1_000).putInt(0));

        assertEquals(1, send(message(topic, "after")).getQueueOffset());
    }

    @Test
    void anOversizedFrameClosesItsConnection() throws Exception {
        assertClosedAfter(ByteBuffer.allocate(32).putInt(64 << 20));
    }

    private static void assertClosedAfter(ByteBuffer frame) throws IOException {
        try (var socket = new Socket("127.0.0.1", Integer.parseInt(Broker.ADDRESS.split(":")[1]))) {
            socket.setSoTimeout((int) Admin.TIMEOUT_MILLIS);
            socket.getOutputStream().write(frame.array());
            assertEquals(-1, socket.getInputStream().read());
        }
    }

    private static RemotingCommand sendUnchecked(String topic, String body) throws Exception {
        return Admin.invoke(10, body, Map.of(
                "producerGroup", "unchecked", "topic", topic, "defaultTopic", "TBW102", "defaultTopicQueueNums", 4,
                "queueId", 0, "sysFlag", 0, "bornTimestamp", System.currentTimeMillis(), "flag", 0, "properties", ""));
    }
}
