import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static support.Checks.assertBetween;
import static support.Messages.message;
import static support.Names.retryTopic;

import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.subscription.CustomizedRetryPolicy;
import org.apache.rocketmq.remoting.protocol.subscription.GroupRetryPolicyType;
import org.junit.jupiter.api.Test;
import support.Admin;
import support.Alone;
import support.Broker;
import support.Compat;
import support.Crash;
import support.Fixture;
import support.RingmqOnly;

@Alone
class RetryPolicyTest extends Fixture {
    @Test
    @RingmqOnly("RocketMQ applies a group's policy only in its Proxy")
    void aGroupsOwnDelaysReplaceTheLadder() throws Exception {
        String topic = Admin.newTopic(1);
        Admin.createTopic(retryTopic(group), 1);
        createGroupWithDelay(1_000);
        send(message(topic, "flaky"));
        MessageExt failed = stored(topic, 1).get(0);
        long before = System.currentTimeMillis();

        Admin.protocol().consumerSendMessageBack(
                Broker.ADDRESS, Broker.NAME, failed, group, 0, Admin.TIMEOUT_MILLIS, 16);

        assertBetween(1_000, 9_000, stored(retryTopic(group), 1).get(0).getStoreTimestamp() - before);
    }

    @Crash
    void aGroupsPolicySurvivesARestart() throws Exception {
        createGroupWithDelay(1_234);

        Broker.killAndRestart();

        var policy = Admin.API.examineSubscriptionGroupConfig(Broker.ADDRESS, group).getGroupRetryPolicy();
        assertEquals(GroupRetryPolicyType.CUSTOMIZED, policy.getType());
        assertArrayEquals(new long[] {1_234}, policy.getCustomizedRetryPolicy().getNext());
    }

    private void createGroupWithDelay(long millis) throws Exception {
        var config = Compat.groupConfig(group);
        config.getGroupRetryPolicy().setType(GroupRetryPolicyType.CUSTOMIZED);
        config.getGroupRetryPolicy().setCustomizedRetryPolicy(new CustomizedRetryPolicy(new long[] {millis}));
        Admin.API.createAndUpdateSubscriptionGroupConfig(Broker.ADDRESS, config);
    }
}
