package support;

import java.util.List;
import java.util.Set;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.protocol.body.LockBatchRequestBody;
import org.apache.rocketmq.common.protocol.body.UnlockBatchRequestBody;
import org.apache.rocketmq.common.protocol.header.EndTransactionRequestHeader;
import org.apache.rocketmq.common.protocol.heartbeat.MessageModel;
import org.apache.rocketmq.common.subscription.SubscriptionGroupConfig;

/** What differs between client versions, for 4.9. The shared tests hold these types in a var. */
public final class Compat {
    public static final MessageModel BROADCASTING = MessageModel.BROADCASTING;

    private Compat() {}

    public static SubscriptionGroupConfig groupConfig(String name) {
        var group = new SubscriptionGroupConfig();
        group.setGroupName(name);
        return group;
    }

    public static LockBatchRequestBody lockRequest() {
        return new LockBatchRequestBody();
    }

    public static UnlockBatchRequestBody unlockRequest() {
        return new UnlockBatchRequestBody();
    }

    /** This version's request has no field for the topic. */
    public static EndTransactionRequestHeader endTransactionRequest(String topic) {
        return new EndTransactionRequestHeader();
    }

    /** This version fixes its codec for the whole JVM. */
    public static List<CompressionType> codecs() {
        return List.of(CompressionType.ZLIB);
    }

    public static void compressWith(DefaultMQProducer producer, CompressionType codec) {
        producer.getDefaultMQProducerImpl().setCompressType(codec);
    }

    public static void deleteRoute(String topic) throws Exception {
        Admin.API.deleteTopicInNameServer(Set.of(Broker.NAME_SERVER), topic, Broker.CLUSTER);
    }

    public static List<MessageExt> queryByUniqueKey(String topic, String key) throws Exception {
        return Admin.API.queryMessageByUniqKey(topic, key, 32, 0, Long.MAX_VALUE).getMessageList();
    }
}
