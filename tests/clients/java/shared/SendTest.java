import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static support.Checks.assertBetween;
import static support.Checks.awaitEquals;
import static support.Messages.bodies;
import static support.Messages.body;
import static support.Messages.message;
import static support.Messages.numbered;
import static support.Messages.offsetId;
import static support.Messages.sorted;
import static support.Messages.tagged;
import static support.Names.queue;
import static support.Names.unique;

import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;
import support.Admin;
import support.Broker;
import support.Compat;
import support.Fixture;
import support.Messages;

class SendTest extends Fixture {
    @Test
    void everyFieldOfAMessageComesBack() throws Exception {
        String topic = Admin.newTopic(2);
        var message = new Message(topic, "paid", "order-1 user-2", 42, new byte[] {0, 1, 2, -1}, true);
        message.putUserProperty("city", "Zürich 北京");
        long before = System.currentTimeMillis();

        SendResult sent = send(message, 1);

        MessageExt read = stored(queue(topic, 1), 1).get(0);
        assertArrayEquals(new byte[] {0, 1, 2, -1}, read.getBody());
        assertEquals(List.of(topic, "paid", "order-1 user-2", 42, "Zürich 北京"), List.of(
                read.getTopic(), read.getTags(), read.getKeys(), read.getFlag(), read.getUserProperty("city")));
        assertEquals(queue(topic, 1), sent.getMessageQueue());
        assertEquals(1, read.getQueueId());
        assertEquals(0, read.getReconsumeTimes());
        assertEquals(sent.getMsgId(), read.getMsgId());
        assertEquals(sent.getOffsetMsgId(), offsetId(read));
        assertEquals(UtilAll.crc32(read.getBody()), read.getBodyCRC());
        assertEquals("/" + Broker.ADDRESS, read.getStoreHost().toString());
        assertEquals("127.0.0.1", read.getBornHostString());
        assertBetween(before, System.currentTimeMillis(), read.getBornTimestamp());
        assertBetween(read.getBornTimestamp(), System.currentTimeMillis(), read.getStoreTimestamp());
    }

    @Test
    void eachQueueCountsItsOwnOffsets() throws Exception {
        String topic = Admin.newTopic(3);

        for (int i = 0; i < 12; i++) {
            assertEquals(i / 3, send(message(topic, "m" + i), i % 3).getQueueOffset());
        }

        assertEquals(List.of("m2", "m5", "m8", "m11"), bodies(stored(queue(topic, 2), 4)));
    }

    @Test
    void asynchronousSendsLieAtTheOffsetsThatTheyWereGiven() throws Exception {
        String topic = Admin.newTopic(1);
        var answers = new ConcurrentHashMap<String, CompletableFuture<SendResult>>();

        for (String body : numbered("m", 200)) {
            var answer = new CompletableFuture<SendResult>();
            answers.put(body, answer);
            producer().send(message(topic, body), new SendCallback() {
                @Override
                public void onSuccess(SendResult result) {
                    answer.complete(result);
                }

                @Override
                public void onException(Throwable failure) {
                    answer.completeExceptionally(failure);
                }
            });
        }

        for (MessageExt read : stored(topic, 200)) {
            assertEquals(read.getQueueOffset(), answers.get(body(read)).get().getQueueOffset());
        }
    }

    @Test
    void oneWaySendsAreStored() throws Exception {
        String topic = Admin.newTopic(1);

        for (String body : numbered("m", 20)) {
            producer().sendOneway(message(topic, body));
        }

        assertEquals(numbered("m", 20), sorted(bodies(stored(topic, 20))));
    }

    @Test
    void aBatchTakesConsecutiveOffsetsAndKeepsEachItemsProperties() throws Exception {
        String topic = Admin.newTopic(1);
        send(message(topic, "first"));
        List<Message> batch = numbered("m", 5).stream().map(body -> tagged(topic, "tag-" + body, body)).toList();

        SendResult sent = producer().send(batch);

        List<MessageExt> read = stored(topic, 6).subList(1, 6);
        assertEquals(1, sent.getQueueOffset());
        assertEquals(numbered("m", 5), bodies(read));
        assertEquals(numbered("tag-m", 5), read.stream().map(Message::getTags).toList());
        assertEquals(List.of(sent.getMsgId().split(",")), read.stream().map(MessageExt::getMsgId).toList());
        assertEquals(List.of(sent.getOffsetMsgId().split(",")), read.stream().map(Messages::offsetId).toList());
    }

    @ParameterizedTest
    @MethodSource("support.Compat#codecs")
    void aCompressedBodyIsStoredSmallAndReadWhole(CompressionType codec) throws Exception {
        String topic = Admin.newTopic(1);
        String text = "compressible ".repeat(10_000);
        Compat.compressWith(producer(), codec);

        send(message(topic, text));

        MessageExt read = stored(topic, 1).get(0);
        assertEquals(text, body(read));
        assertBetween(100, 5_000, read.getStoreSize());
    }

    @Test
    void aBodyOfTheGreatestSizeIsStored() throws Exception {
        String topic = Admin.newTopic(1);
        byte[] noise = new byte[4 << 20];
        new Random(1).nextBytes(noise);
        producer().setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE);

        send(new Message(topic, noise));

        assertArrayEquals(noise, stored(topic, 1).get(0).getBody());
    }

    @Test
    void theFirstSendCreatesATopicOfFourQueues() throws Exception {
        String topic = unique("fresh");

        SendResult sent = producer().send(message(topic, "first"));

        awaitEquals(List.of(4, 4, Admin.READ | Admin.WRITE), () -> Admin.route(topic));
        assertEquals(List.of("first"), bodies(stored(sent.getMessageQueue(), 1)));
    }

    @Test
    void oneProducerServesManyTopics() throws Exception {
        var topics = new ArrayList<String>();
        for (int i = 0; i < 20; i++) {
            topics.add(Admin.newTopic(1));
            send(message(topics.get(i), "for " + topics.get(i)));
        }

        for (String topic : topics) {
            assertEquals(List.of("for " + topic), bodies(stored(topic, 1)));
        }
    }
}
