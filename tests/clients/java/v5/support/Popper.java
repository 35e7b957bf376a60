package support;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static support.Checks.eventually;
import static support.Messages.bodies;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.consumer.AckCallback;
import org.apache.rocketmq.client.consumer.AckResult;
import org.apache.rocketmq.client.consumer.AckStatus;
import org.apache.rocketmq.client.consumer.PopCallback;
import org.apache.rocketmq.client.consumer.PopResult;
import org.apache.rocketmq.client.consumer.PopStatus;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.header.AckMessageRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.ChangeInvisibleTimeRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.ExtraInfoUtil;
import org.apache.rocketmq.remoting.protocol.header.PopMessageRequestHeader;

/** Pops from one topic for one group, with the requests that a push consumer keeps to itself. */
public record Popper(String topic, String group) {
    public static final Duration LONG = Duration.ofMinutes(5);
    public static final Duration SHORT = Duration.ofSeconds(2);

    /** Pops once, without waiting. */
    public List<MessageExt> pop(int count, Duration invisibility) throws Exception {
        return pop(request(count, invisibility)).get();
    }

    public List<MessageExt> popOrdered(int count, Duration invisibility, String attemptId) throws Exception {
        PopMessageRequestHeader request = request(count, invisibility);
        request.setOrder(true);
        request.setAttemptId(attemptId);
        return pop(request).get();
    }

    /** Repeats the pop until that many messages have come. */
    public static List<MessageExt> collect(int count, Callable<List<MessageExt>> pop) throws Exception {
        var received = new ArrayList<MessageExt>();
        eventually(() -> {
            received.addAll(pop.call());
            assertTrue(received.size() >= count, "received only " + bodies(received));
        });
        return received;
    }

    /** For any queue, from the oldest message on. */
    public PopMessageRequestHeader request(int count, Duration invisibility) {
        var request = new PopMessageRequestHeader();
        request.setConsumerGroup(group);
        request.setTopic(topic);
        request.setQueueId(-1);
        request.setMaxMsgNums(count);
        request.setInvisibleTime(invisibility.toMillis());
        request.setBornTime(System.currentTimeMillis());
        request.setExpType("TAG");
        request.setExp("*");
        return request;
    }

    public CompletableFuture<List<MessageExt>> pop(PopMessageRequestHeader request) throws Exception {
        var answer = new CompletableFuture<List<MessageExt>>();
        long timeout = request.getPollTime() + Admin.TIMEOUT_MILLIS;
        Admin.protocol().popMessageAsync(Broker.NAME, Broker.ADDRESS, request, timeout, new PopCallback() {
            @Override
            public void onSuccess(PopResult result) {
                answer.complete(result.getPopStatus() == PopStatus.FOUND ? result.getMsgFoundList() : List.of());
            }

            @Override
            public void onException(Throwable failure) {
                answer.completeExceptionally(failure);
            }
        });
        return answer;
    }

    public void ack(MessageExt message) throws Exception {
        var request = new AckMessageRequestHeader();
        request.setConsumerGroup(group);
        request.setTopic(storedTopic(message));
        request.setQueueId(message.getQueueId());
        request.setOffset(message.getQueueOffset());
        request.setExtraInfo(handle(message));
        var answer = new Answer();
        Admin.protocol().ackMessageAsync(Broker.ADDRESS, Admin.TIMEOUT_MILLIS, answer, request);
        answer.await();
    }

    public void ackInOneRequest(List<MessageExt> messages) throws Exception {
        var answer = new Answer();
        List<String> handles = messages.stream().map(Popper::handle).toList();
        Admin.protocol().batchAckMessageAsync(Broker.ADDRESS, Admin.TIMEOUT_MILLIS, answer, topic, group, handles);
        answer.await();
    }

    /** Also gives the message its new handle. */
    public void changeInvisibility(MessageExt message, Duration invisibility) throws Exception {
        var request = new ChangeInvisibleTimeRequestHeader();
        request.setConsumerGroup(group);
        request.setTopic(storedTopic(message));
        request.setQueueId(message.getQueueId());
        request.setOffset(message.getQueueOffset());
        request.setExtraInfo(handle(message));
        request.setInvisibleTime(invisibility.toMillis());
        var answer = new Answer();
        Admin.protocol().changeInvisibleTimeAsync(Broker.NAME, Broker.ADDRESS, request, Admin.TIMEOUT_MILLIS, answer);
        MessageAccessor.putProperty(message, MessageConst.PROPERTY_POP_CK, answer.await().getExtraInfo());
    }

    private static String handle(MessageExt message) {
        return message.getProperty(MessageConst.PROPERTY_POP_CK);
    }

    private String storedTopic(MessageExt message) {
        return ExtraInfoUtil.getRealTopic(ExtraInfoUtil.split(handle(message)), topic, group);
    }

    private static final class Answer implements AckCallback {
        private final CompletableFuture<AckResult> result = new CompletableFuture<>();

        @Override
        public void onSuccess(AckResult answer) {
            result.complete(answer);
        }

        @Override
        public void onException(Throwable failure) {
            result.completeExceptionally(failure);
        }

        AckResult await() throws Exception {
            assertEquals(AckStatus.OK, result.get().getStatus());
            return result.get();
        }
    }
}
