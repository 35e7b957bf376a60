import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static support.Messages.numbered;

import java.util.Random;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.remoting.exception.RemotingException;
import org.apache.rocketmq.remoting.netty.NettyClientConfig;
import org.apache.rocketmq.remoting.netty.NettyRemotingClient;
import org.apache.rocketmq.remoting.netty.TlsSystemConfig;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.junit.jupiter.api.Test;
import support.Admin;
import support.Alone;
import support.Broker;
import support.Code;
import support.Fixture;
import support.RingmqOnly;

/** Runs against a broker that enforces mutual TLS, with the client's own properties set to match. */
@RingmqOnly("the runner does not set up its TLS")
class TlsTest extends Fixture {
    private static final int CLUSTER_INFO = 106;

    @Test
    void aProducerAndAPushConsumerWork() throws Exception {
        String topic = Admin.newTopic(2);

        clients.listen(group, topic).expect(fill(topic, 2, numbered("m", 20)));
    }

    @Test
    void aMessageOfManyRecordsComesBackWhole() throws Exception {
        String topic = Admin.newTopic(1);
        byte[] body = new byte[3 << 20];
        new Random(1).nextBytes(body);

        send(new Message(topic, body));

        assertArrayEquals(body, stored(topic, 1).get(0).getBody());
    }

    @Test
    void aCleartextClientIsToldToUseTls() throws Exception {
        RemotingCommand answer = askNewClient(false);

        assertEquals(Code.NO_PERMISSION, answer.getCode());
        assertTrue(answer.getRemark().contains("tls.enable"), answer.getRemark());
    }

    /** Alone, since it changes what every new client reads. */
    @Test
    @Alone
    void aClientWithoutACertificateGetsNoAnswer() throws Exception {
        assertEquals(Code.SUCCESS, askNewClient(true).getCode());
        TlsSystemConfig.tlsTestModeEnable = true;
        try {
            assertThrows(RemotingException.class, () -> askNewClient(true));
        } finally {
            TlsSystemConfig.tlsTestModeEnable = false;
        }
    }

    private static RemotingCommand askNewClient(boolean usesTls) throws Exception {
        var config = new NettyClientConfig();
        config.setUseTLS(usesTls);
        var client = new NettyRemotingClient(config);
        client.start();
        try {
            var request = RemotingCommand.createRequestCommand(CLUSTER_INFO, null);
            return client.invokeSync(Broker.ADDRESS, request, Admin.TIMEOUT_MILLIS);
        } finally {
            client.shutdown();
        }
    }
}
