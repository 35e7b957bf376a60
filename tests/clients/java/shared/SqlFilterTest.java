import static org.junit.jupiter.api.Assertions.assertEquals;
import static support.Checks.assertRefused;
import static support.Checks.awaitEquals;
import static support.Checks.eventually;
import static support.Messages.bodies;
import static support.Messages.message;
import static support.Messages.numbered;
import static support.Messages.tagged;
import static support.Names.queue;

import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.common.message.Message;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import support.Admin;
import support.Broker;
import support.Clients;
import support.Code;
import support.Crash;
import support.Fixture;
import support.Inbox;
import support.RingmqOnly;

class SqlFilterTest extends Fixture {
    private String topic;

    @BeforeEach
    void fillTopic() throws Exception {
        topic = Admin.newTopic(1);
        send(item("apple", "fruit", Map.of("price", "3", "origin", "Spain", "fresh", "true")));
        send(item("melon", "fruit", Map.of("price", "7.5", "origin", "Brazil")));
        send(item("leek", "green", Map.of("price", "12", "fresh", "false")));
        send(item("salt", "spice", Map.of()));
        awaitEquals(4L, () -> end(queue(topic, 0)));
    }

    @Test
    void theBrokerEvaluatesTheGrammarWithThreeValuedLogic() throws Exception {
        var matches = Map.ofEntries(
                Map.entry("price >= 7.5", "melon leek"),
                Map.entry("price BETWEEN 2.5 AND 8.0", "apple melon"),
                Map.entry("NOT (price > 5.0)", "apple"),
                Map.entry("origin = 'Spain' OR price > 10.0", "apple leek"),
                Map.entry("origin IS NOT NULL AND origin <> 'Spain'", "melon"),
                Map.entry("origin IN ('Spain', 'Peru')", "apple"),
                Map.entry("origin NOT IN ('Spain', 'Peru')", "melon"),
                Map.entry("origin IS NULL", "leek salt"),
                Map.entry("origin CONTAINS 'raz'", "melon"),
                Map.entry("origin STARTSWITH 'Sp' OR origin ENDSWITH 'il'", "apple melon"),
                Map.entry("fresh = TRUE", "apple"),
                Map.entry("TAGS = 'fruit' and (price < 5.0 or fresh is null)", "apple melon"));
        var puller = clients.puller(group);
        // The client holds SQL back until a heartbeat has told it the broker's version.
        eventually(() -> puller.pull(queue(topic, 0), MessageSelector.bySql("price > 0"), 0, 1));

        for (String expression : matches.keySet()) {
            PullResult result = puller.pull(queue(topic, 0), MessageSelector.bySql(expression), 0, 32);
            assertEquals(PullStatus.FOUND, result.getPullStatus(), expression);
            assertEquals(matches.get(expression), String.join(" ", bodies(result.getMsgFoundList())), expression);
        }
    }

    @Test
    void aPushConsumerGetsOnlyMatchingMessages() throws Exception {
        Inbox inbox = clients.listen(consumerOf("price > 5.0"));

        send(item("cheap", "fruit", Map.of("price", "1")));
        send(item("dear", "fruit", Map.of("price", "99")));

        inbox.expect(List.of("melon", "leek", "dear"));
    }

    @Test
    void aMatchBehindALongRunOfOthersIsFound() throws Exception {
        for (int i = 0; i < 5; i++) {
            producer().send(numbered("filler", 1_000).stream().map(body -> message(topic, body)).toList());
        }
        send(item("needle", "spice", Map.of("origin", "India")));

        clients.listen(consumerOf("origin = 'India'")).expect(List.of("needle"));
    }

    @Test
    void aMalformedExpressionStopsTheConsumersStart() {
        assertRefused(Code.BAD_EXPRESSION, () -> clients.listen(consumerOf("price > > 5")));
    }

    @Test
    @RingmqOnly("RocketMQ does not bound an expression's depth")
    void anExpressionThatIsTooDeepIsRefused() {
        String deep = "(".repeat(500) + "price > 5" + ")".repeat(500);

        assertRefused(Code.BAD_EXPRESSION, () -> clients.listen(consumerOf(deep)));
    }

    @Crash
    void aFilterStillHoldsAfterARestart() throws Exception {
        Inbox inbox = clients.listen(consumerOf("price > 10.0"));
        inbox.expect(List.of("leek"));

        Broker.killAndRestart();
        send(item("cheap", "fruit", Map.of("price", "1")));
        send(item("dear", "fruit", Map.of("price", "99")));

        awaitEquals(Set.of("leek", "dear"), () -> Set.copyOf(inbox.sortedBodies()));
    }

    private DefaultMQPushConsumer consumerOf(String expression) throws Exception {
        var consumer = Clients.pushConsumer(group, topic, "*");
        consumer.subscribe(topic, MessageSelector.bySql(expression));
        return consumer;
    }

    private Message item(String body, String tag, Map<String, String> properties) {
        Message message = tagged(topic, tag, body);
        properties.forEach(message::putUserProperty);
        return message;
    }
}
