package support;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static support.Checks.awaitEquals;
import static support.Names.unique;

import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.trace.TraceDataEncoder;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** One admin client for all tests, and the set-up that they do through it. */
public final class Admin {
    public static final int READ = 4;
    public static final int WRITE = 2;
    public static final long TIMEOUT_MILLIS = 20_000;
    public static final DefaultMQAdminExt API = start();

    private Admin() {}

    public static String newTopic(int queues) throws Exception {
        return createTopic(unique("topic"), queues);
    }

    public static String createTopic(String name, int queues) throws Exception {
        putTopic(new TopicConfig(name, queues, queues, READ | WRITE));
        return name;
    }

    /** Creates or updates a topic, and waits for its route to follow. */
    public static void putTopic(TopicConfig topic) throws Exception {
        API.createAndUpdateTopicConfig(Broker.ADDRESS, topic);
        var expected = List.of(topic.getReadQueueNums(), topic.getWriteQueueNums(), topic.getPerm());
        awaitEquals(expected, () -> route(topic.getTopicName()));
    }

    public static void deleteTopic(String topic) throws Exception {
        API.deleteTopicInBroker(Set.of(Broker.ADDRESS), topic);
        Compat.deleteRoute(topic);
    }

    /** Read queues, write queues and permission, as the name server has them. */
    public static List<Integer> route(String topic) throws Exception {
        var queues = API.examineTopicRouteInfo(topic).getQueueDatas().get(0);
        return List.of(queues.getReadQueueNums(), queues.getWriteQueueNums(), queues.getPerm());
    }

    public static String newGroup() throws Exception {
        var group = Compat.groupConfig(unique("group"));
        API.createAndUpdateSubscriptionGroupConfig(Broker.ADDRESS, group);
        return group.getGroupName();
    }

    public static Set<String> groups() throws Exception {
        return API.getAllSubscriptionGroup(Broker.ADDRESS, TIMEOUT_MILLIS).getSubscriptionGroupTable().keySet();
    }

    /** The group's offset as the broker has it. */
    public static long committed(String group, MessageQueue queue) throws Exception {
        var response = invoke(14, "", Map.of(
                "consumerGroup", group, "topic", queue.getTopic(), "queueId", queue.getQueueId()));
        assertEquals(Code.SUCCESS, response.getCode(), response.getRemark());
        return Long.parseLong(response.getExtFields().get("offset"));
    }

    /** The kinds of the trace records of a message, sorted. */
    public static List<String> traceSteps(String traceTopic, String messageId) throws Exception {
        return API.queryMessage(traceTopic, messageId, 32, 0, Long.MAX_VALUE).getMessageList().stream()
                .flatMap(trace -> TraceDataEncoder.decoderFromTraceDataString(Messages.body(trace)).stream())
                .filter(step -> step.getTraceBeans().get(0).getMsgId().equals(messageId))
                .map(step -> step.getTraceType().name())
                .sorted()
                .toList();
    }

    /** Sends a request past the checks that the client's public API makes. */
    public static RemotingCommand invoke(int code, String body, Map<String, Object> fields) throws Exception {
        var request = RemotingCommand.createRequestCommand(code, null);
        fields.forEach((name, value) -> request.addExtField(name, value.toString()));
        request.setBody(body.getBytes(UTF_8));
        return protocol().getRemotingClient().invokeSync(Broker.ADDRESS, request, TIMEOUT_MILLIS);
    }

    /** The layer of the client that has a method per request. */
    public static MQClientAPIImpl protocol() {
        return MQClientManager.getInstance().getOrCreateMQClientInstance(API).getMQClientAPIImpl();
    }

    private static DefaultMQAdminExt start() {
        var admin = Clients.isolate(new DefaultMQAdminExt(Users.ADMIN, TIMEOUT_MILLIS));
        try {
            admin.start();
        } catch (MQClientException failure) {
            throw new IllegalStateException(failure);
        }
        return admin;
    }
}
