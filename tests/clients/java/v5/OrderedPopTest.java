import static org.junit.jupiter.api.Assertions.assertEquals;
import static support.Messages.bodies;

import java.time.Duration;
import java.util.List;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import support.Admin;
import support.Alone;
import support.Broker;
import support.Crash;
import support.Fixture;
import support.Popper;

class OrderedPopTest extends Fixture {
    private Popper popper;

    @BeforeEach
    void fillQueue() throws Exception {
        popper = new Popper(Admin.newTopic(1), Admin.newGroup());
        fill(popper.topic(), 1, List.of("a", "b", "c", "d"));
    }

    @Test
    void aQueueIsBlockedUntilItsWholeBatchIsAcknowledged() throws Exception {
        List<MessageExt> batch = take(Popper.LONG, "first");
        assertEquals(List.of("a", "b"), bodies(batch));

        popper.ack(batch.get(0));
        assertEquals(List.of(), popper.popOrdered(2, Popper.LONG, "second"));

        popper.ack(batch.get(1));
        assertEquals(List.of("c", "d"), bodies(take(Popper.LONG, "third")));
    }

    @Test
    void aRepeatedAttemptGetsTheSameBatch() throws Exception {
        take(Popper.LONG, "first");

        assertEquals(List.of(), popper.popOrdered(2, Popper.LONG, "second"));
        assertEquals(List.of("a", "b"), bodies(take(Popper.LONG, "first")));
    }

    @Test
    @Alone
    void aBatchThatTimesOutComesAgainBeforeLaterMessages() throws Exception {
        take(Popper.SHORT, "first");

        List<MessageExt> again = take(Popper.LONG, "second");

        assertEquals(List.of("a", "b"), bodies(again));
        assertEquals(List.of(1, 1), again.stream().map(MessageExt::getReconsumeTimes).toList());
    }

    @Crash
    void aBatchKeepsItsHolderAcrossARestart() throws Exception {
        for (MessageExt message : take(Popper.LONG, "first")) {
            popper.ack(message);
        }
        take(Popper.LONG, "second");

        Broker.killAndRestart();

        assertEquals(List.of(), popper.popOrdered(2, Popper.LONG, "third"));
        assertEquals(List.of("c", "d"), bodies(take(Popper.LONG, "second")));
    }

    private List<MessageExt> take(Duration invisibility, String attemptId) throws Exception {
        return Popper.collect(2, () -> popper.popOrdered(2, invisibility, attemptId));
    }
}
