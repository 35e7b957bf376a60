import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static support.Checks.assertBetween;
import static support.Checks.awaitEquals;
import static support.Messages.bodies;
import static support.Messages.message;
import static support.Messages.numbered;
import static support.Messages.tagged;
import static support.Names.queue;

import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.PullCallback;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import support.Admin;
import support.Broker;
import support.Fixture;
import support.RingmqOnly;

class PullTest extends Fixture {
    private MessageQueue queue;
    private String topic;
    private DefaultMQPullConsumer puller;

    @BeforeEach
    void createQueue() throws Exception {
        topic = Admin.newTopic(1);
        queue = queue(topic, 0);
        puller = clients.puller(group);
    }

    @Test
    void aPullReturnsTheRangeThatWasAskedFor() throws Exception {
        List<String> sent = fill(topic, 1, numbered("m", 10));

        PullResult result = puller.pull(queue, "*", 3, 4);

        assertEquals(sent.subList(3, 7), bodies(result.getMsgFoundList()));
        assertEquals(List.of(PullStatus.FOUND, 7L, 0L, 10L), summary(result));
    }

    @Test
    void aPullAtTheEndFindsNothingNew() throws Exception {
        assertEquals(List.of(PullStatus.NO_NEW_MSG, 0L, 0L, 0L), summary(puller.pull(queue, "*", 0, 32)));
        fill(topic, 1, numbered("m", 2));
        assertEquals(List.of(PullStatus.NO_NEW_MSG, 2L, 0L, 2L), summary(puller.pull(queue, "*", 2, 32)));
    }

    @Test
    @RingmqOnly("RocketMQ sends it to the end, and so skips the queue's messages")
    void aPullPastTheEndOfANewQueueIsSentToItsStart() throws Exception {
        fill(topic, 1, numbered("m", 2));

        assertEquals(List.of(PullStatus.OFFSET_ILLEGAL, 0L, 0L, 2L), summary(puller.pull(queue, "*", 50, 32)));
    }

    @Test
    void theBrokerAppliesTagFilters() throws Exception {
        for (String tag : List.of("red", "green", "blue", "green", "red")) {
            send(tagged(topic, tag, tag));
        }
        send(message(topic, "untagged"));
        awaitEquals(6L, () -> end(queue));

        // The client filters too, but then the limit of two would be spent on other tags.
        assertEquals(List.of("red", "red"), bodies(puller.pull(queue, "red", 0, 2).getMsgFoundList()));
        assertEquals(List.of("red", "blue", "red"), bodies(puller.pull(queue, "blue || red", 0, 3).getMsgFoundList()));
        assertEquals(List.of(PullStatus.NO_MATCHED_MSG, 6L, 0L, 6L), summary(puller.pull(queue, "pink", 0, 32)));
    }

    @Test
    void aHeldPullIsAnsweredByTheNextMatchingMessage() throws Exception {
        var answer = new CompletableFuture<PullResult>();
        puller.pullBlockIfNotFound(queue, "*", 0, 32, new PullCallback() {
            @Override
            public void onSuccess(PullResult result) {
                answer.complete(result);
            }

            @Override
            public void onException(Throwable failure) {
                answer.completeExceptionally(failure);
            }
        });
        // A later request on the same connection overtakes the held one.
        assertEquals(PullStatus.NO_NEW_MSG, puller.pull(queue, "*", 0, 32).getPullStatus());
        assertFalse(answer.isDone());

        send(message(topic, "wake"));

        // Well within the hold of 20 s.
        assertEquals(List.of("wake"), bodies(answer.get(10, TimeUnit.SECONDS).getMsgFoundList()));
    }

    @Test
    void aHeldPullEndsEmptyAfterItsTime() throws Exception {
        puller.setBrokerSuspendMaxTimeMillis(1_000);
        long before = System.currentTimeMillis();

        PullResult result = puller.pullBlockIfNotFound(queue, "*", 0, 32);

        assertEquals(PullStatus.NO_NEW_MSG, result.getPullStatus());
        assertBetween(1_000, 15_000, System.currentTimeMillis() - before);
    }

    @Test
    void aCommittedOffsetBelongsToItsGroupAndMayMoveBack() throws Exception {
        fill(topic, 1, numbered("m", 5));
        String other = Admin.newGroup();
        String own = Admin.newGroup();

        for (long offset : List.of(4L, 2L)) {
            Admin.API.updateConsumeOffset(Broker.ADDRESS, own, queue, offset);

            assertEquals(offset, clients.puller(own).fetchConsumeOffset(queue, true));
            assertEquals(0, Admin.committed(other, queue));
        }
    }

    @Test
    @RingmqOnly("RocketMQ has no offset for an empty queue, so a new group can skip its first messages")
    void aNewGroupStartsAtZeroOnAnEmptyQueue() throws Exception {
        assertEquals(0, Admin.committed(Admin.newGroup(), queue));
    }

    @Test
    void offsetsAreFoundByTime() throws Exception {
        long start = instantBetween();
        fill(topic, 1, numbered("early", 3));
        long middle = instantBetween();
        fill(topic, 1, numbered("late", 2));

        assertEquals(0, puller.searchOffset(queue, start));
        assertEquals(3, puller.searchOffset(queue, middle));
        assertEquals(5, puller.searchOffset(queue, instantBetween()));
        assertEquals(0, puller.minOffset(queue));
        assertEquals(5, puller.maxOffset(queue));
        assertEquals(stored(topic, 5).get(0).getStoreTimestamp(), puller.earliestMsgStoreTime(queue));
    }

    private static List<Object> summary(PullResult result) {
        return List.of(
                result.getPullStatus(), result.getNextBeginOffset(), result.getMinOffset(), result.getMaxOffset());
    }
}
