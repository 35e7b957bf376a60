import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static support.Checks.awaitEquals;
import static support.Messages.numbered;
import static support.Messages.offsetId;

import java.util.List;
import org.apache.rocketmq.remoting.protocol.body.CMResult;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.springframework.boot.SpringApplication;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.messaging.support.MessageBuilder;
import shop.Shop;
import support.Admin;
import support.Broker;
import support.Fixture;
import support.Names;

/** Runs {@link Shop} in the namespace `eu`. */
class SpringTest extends Fixture {
    private static ConfigurableApplicationContext shop;
    private static RocketMQTemplate template;

    @BeforeAll
    static void start() throws Exception {
        // A consumer would find a topic that is created later only after 30 s.
        for (String topic : List.of("eu%orders", "eu%reminders", "eu%refunds", Names.retryTopic("eu%refunding"))) {
            Admin.createTopic(topic, 1);
        }
        Admin.createTopic("eu%steps", 4);
        shop = SpringApplication.run(Shop.class,
                "--rocketmq.name-server=" + Broker.NAME_SERVER,
                "--rocketmq.producer.group=checkout",
                "--rocketmq.producer.namespace=eu",
                "--rocketmq.producer.enable-msg-trace=true",
                "--rocketmq.producer.send-message-timeout=" + Admin.TIMEOUT_MILLIS,
                "--rocketmq.consumer.namespace=eu",
                "--spring.main.banner-mode=off",
                "--logging.level.root=error");
        template = shop.getBean(RocketMQTemplate.class);
    }

    @AfterAll
    static void stop() {
        shop.close();
    }

    @Test
    void onlyCommittedOrdersAreBilled() throws Exception {
        order("cancelled", RocketMQLocalTransactionState.ROLLBACK);
        order("paid", RocketMQLocalTransactionState.COMMIT);
        order("paid late", RocketMQLocalTransactionState.UNKNOWN);

        awaitEquals(List.of("paid", "paid late"), () -> shop.getBean(Shop.Billing.class).received);
        assertEquals("eu%checkout", stored("eu%orders", 2).get(0).getProperty("PGROUP"));
    }

    @Test
    void theStepsOfEachParcelStayInOrder() throws Exception {
        var parcels = List.of("a", "b", "c");
        parcels.forEach(parcel -> numbered(parcel, 20).forEach(step -> template.syncSendOrderly("steps", step, parcel)));

        for (String parcel : parcels) {
            var received = shop.getBean(Shop.Shipping.class).received;
            awaitEquals(numbered(parcel, 20), () -> received.stream().filter(step -> step.startsWith(parcel)).toList());
        }
    }

    @Test
    void aReminderWaitsAndIsTraced() throws Exception {
        template.syncSend("reminders:draft", "filtered");
        long sentAt = System.currentTimeMillis();
        String id = template.syncSendDelayTimeSeconds("reminders:due", "pay", 3).getMsgId();

        awaitEquals(List.of("pay"), () -> shop.getBean(Shop.Mailing.class).received);
        // RocketMQ rounds the time down to a second.
        assertTrue(stored("eu%reminders", 2).get(1).getStoreTimestamp() >= sentAt + 2_000);
        awaitEquals(List.of("Pub", "SubAfter", "SubBefore"), () -> Admin.traceSteps("RMQ_SYS_TRACE_TOPIC", id));
    }

    @Test
    void aFailedRefundIsRetriedThenDeadLetteredThenReplayed() throws Exception {
        var refunding = shop.getBean(Shop.Refunding.class);
        String deadLetters = Names.deadLetterTopic("eu%refunding");
        template.syncSend("refunds", "refund");
        var dead = stored(deadLetters, 1).get(0);

        // As the Dashboard's page of dead letters does.
        refunding.isBankOpen = true;
        var member = Admin.API.examineConsumerConnectionInfo("eu%refunding").getConnectionSet().iterator().next();
        var replayed = Admin.API.consumeMessageDirectly("eu%refunding", member.getClientId(), deadLetters, offsetId(dead));

        assertEquals(CMResult.CR_SUCCESS, replayed.getConsumeResult());
        assertEquals(List.of("refund failed", "refund failed", "refund paid"), refunding.received);
    }

    private static void order(String text, RocketMQLocalTransactionState outcome) {
        template.sendMessageInTransaction("orders", MessageBuilder.withPayload(text).build(), outcome);
    }
}
