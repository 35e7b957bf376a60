import static org.junit.jupiter.api.Assertions.assertEquals;
import static support.Checks.awaitEquals;
import static support.Messages.bodies;
import static support.Messages.body;
import static support.Messages.keyed;
import static support.Messages.message;
import static support.Messages.numbered;
import static support.Messages.sorted;

import java.nio.ByteBuffer;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import support.Admin;
import support.Code;
import support.Compat;
import support.Fixture;
import support.RingmqOnly;

class QueryTest extends Fixture {
    private String topic;

    @BeforeEach
    void createTopic() throws Exception {
        topic = Admin.newTopic(2);
    }

    @Test
    void eachKeyFindsItsMessagesInItsOwnTopic() throws Exception {
        send(keyed(Admin.newTopic(1), "order-1", "elsewhere"));
        send(keyed(topic, "order-1 user-1", "first"), 0);
        send(keyed(topic, "order-2 user-1", "second"), 1);

        awaitEquals(List.of("first", "second"), () -> query("user-1", 0, Long.MAX_VALUE));
        assertEquals(List.of("first"), query("order-1", 0, Long.MAX_VALUE));
        assertEquals(Code.NOT_FOUND, queryUnfiltered("order-3").getCode());
    }

    @Test
    void aQueryReturnsNoMoreThanItAsksFor() throws Exception {
        for (String body : numbered("m", 5)) {
            send(keyed(topic, "key", body));
        }
        awaitEquals(numbered("m", 5), () -> query("key", 0, Long.MAX_VALUE));

        assertEquals(2, Admin.API.queryMessage(topic, "key", 2, 0, Long.MAX_VALUE).getMessageList().size());
    }

    @Test
    @RingmqOnly("RocketMQ's index keeps times in whole seconds")
    void aQueryKeepsToItsTimeRange() throws Exception {
        send(keyed(topic, "key", "early"));
        long middle = instantBetween();
        send(keyed(topic, "key", "late"));

        awaitEquals(List.of("late"), () -> query("key", middle, Long.MAX_VALUE));
        assertEquals(List.of("early"), query("key", 0, middle));
    }

    @Test
    void keysWithOneHashFindTheirOwnMessages() throws Exception {
        send(keyed(topic, "Aa", "for Aa"));
        send(keyed(topic, "BB", "for BB"));

        awaitEquals(List.of("for BB"), () -> query("BB", 0, Long.MAX_VALUE));
        assertEquals(List.of("for Aa"), query("Aa", 0, Long.MAX_VALUE));
    }

    @Test
    @RingmqOnly("RocketMQ returns every message with the key's hash, and leaves the rest to the client")
    void theBrokerItselfTellsKeysWithOneHashApart() throws Exception {
        send(keyed(topic, "Aa", "for Aa"));
        send(keyed(topic, "BB", "for BB"));
        awaitEquals(List.of("for BB"), () -> query("BB", 0, Long.MAX_VALUE));

        var records = ByteBuffer.wrap(queryUnfiltered("Aa").getBody());

        assertEquals(List.of("for Aa"), bodies(MessageDecoder.decodes(records)));
    }

    @Test
    void aUniqueKeyFindsItsMessage() throws Exception {
        send(message(topic, "other"));
        SendResult sent = send(message(topic, "wanted"));

        awaitEquals(List.of("wanted"), () -> bodies(Compat.queryByUniqueKey(topic, sent.getMsgId())));
    }

    @Test
    void anOffsetIdFindsItsMessage() throws Exception {
        send(message(topic, "other"), 1);
        SendResult sent = send(message(topic, "wanted"), 1);

        MessageExt found = Admin.API.viewMessage(topic, sent.getOffsetMsgId());

        assertEquals(List.of("wanted", sent.getMsgId(), 1, 1L),
                List.of(body(found), found.getMsgId(), found.getQueueId(), found.getQueueOffset()));
    }

    @Test
    void aPositionPastTheLogFindsNothing() throws Exception {
        assertEquals(Code.ERROR, Admin.invoke(33, "", Map.of("topic", topic, "offset", 1L << 50)).getCode());
    }

    private List<String> query(String key, long from, long to) throws Exception {
        return sorted(bodies(Admin.API.queryMessage(topic, key, 32, from, to).getMessageList()));
    }

    private RemotingCommand queryUnfiltered(String key) throws Exception {
        return Admin.invoke(12, "", Map.of(
                "topic", topic, "key", key, "maxNum", 32, "beginTimestamp", 0, "endTimestamp", Long.MAX_VALUE));
    }
}
