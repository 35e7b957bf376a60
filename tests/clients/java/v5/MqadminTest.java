import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static support.Checks.assertBetween;
import static support.Checks.assertRefused;
import static support.Checks.awaitEquals;
import static support.Checks.eventually;
import static support.Messages.bodies;
import static support.Messages.keyed;
import static support.Messages.message;
import static support.Messages.numbered;
import static support.Messages.sorted;
import static support.Messages.tagged;
import static support.Names.queue;
import static support.Names.unique;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.regex.Pattern;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.api.parallel.Execution;
import org.junit.jupiter.api.parallel.ExecutionMode;
import support.Admin;
import support.Broker;
import support.Clients;
import support.Code;
import support.Fixture;
import support.Inbox;
import support.Mqadmin;
import support.Names;
import support.RingmqOnly;
import support.Users;

/** The commands of `mqadmin`, through its own main class, as the super user. One at a time, since they print. */
@Execution(ExecutionMode.SAME_THREAD)
class MqadminTest extends Fixture {
    private static final String IN_CLUSTER = "-c " + Broker.CLUSTER;

    @Test
    void theClusterAndItsBroker() throws Exception {
        String topic = Admin.newTopic(1);
        long before = figure("msgPutTotalTodayNow");
        fill(topic, 1, numbered("m", 5));

        // Traces of an earlier test may still arrive.
        assertBetween(before + 5, before + 8, figure("msgPutTotalTodayNow"));
        assertBetween(figure("bootTimestamp"), System.currentTimeMillis(), figure("earliestMessageTimeStamp"));
        String cluster = mqadmin("clusterList");
        shows(cluster, "DefaultCluster broker-a 0 " + Broker.ADDRESS + " \\S+ [\\d.]+\\(.* 0\\.\\d{4} true");
        assertFalse(cluster.contains("null"), cluster);
        shows(mqadmin("clusterList -m"), "DefaultCluster broker-a \\d+ \\d+ \\d+ \\d+");
        shows(mqadmin("getBrokerConfig", IN_CLUSTER), "brokerName = broker-a", "fileReservedTime = 72",
                "listenPort = " + Broker.ADDRESS.split(":")[1], "authorizationEnabled = true");
    }

    @Test
    void aTopicFromCreationToDeletion() throws Exception {
        String topic = unique("topic");

        shows(mqadmin("updateTopic", IN_CLUSTER, "-r 2 -w 2 -o true -a +message.type=FIFO -t", topic), ".* success.");
        eventually(() -> shows(mqadmin("topicList"), topic));
        shows(mqadmin("topicRoute -t", topic), "\"readQueueNums\":2,", ".*" + Broker.ADDRESS + ".*");
        shows(mqadmin("sendMessage -b broker-a -i 1 -p hello -k k1 -c tag -t", topic), "broker-a 1 SEND_OK \\w+");
        assertEquals(List.of("hello"), bodies(stored(queue(topic, 1), 1)));
        shows(mqadmin("topicStatus -t", topic), "broker-a 0 0 0", "broker-a 1 0 1 20\\d\\d-.*");
        mqadmin("updateTopicPerm", IN_CLUSTER, "-p 4 -t", topic);
        awaitEquals(List.of(2, 2, Admin.READ), () -> Admin.route(topic));
        mqadmin("deleteTopic", IN_CLUSTER, "-t", topic);
        assertRefused(Code.NO_TOPIC, () -> Admin.route(topic));
    }

    @Test
    void aGroupFromCreationToDeletion() throws Exception {
        mqadmin("updateSubGroup", IN_CLUSTER, "-r 3 -d false -g", group);
        shows(mqadmin("getConsumerConfig -g", group), "retryMaxTimes = 3", "consumeBroadcastEnable = false");

        mqadmin("deleteSubGroup", IN_CLUSTER, "-r true -g", group);

        assertFalse(Admin.groups().contains(group));
        assertRefused(Code.NO_TOPIC, () -> Admin.route(Names.retryTopic(group)));
    }

    @Test
    void runningClientsAndTheirProgress() throws Exception {
        String topic = Admin.newTopic(1);
        var consumer = Clients.pushConsumer(group, topic, "*");
        consumer.setPersistConsumerOffsetInterval(200);
        clients.listen(consumer).expect(fill(topic, 1, numbered("m", 7)));
        String id = Pattern.quote(consumer.buildMQClientId());
        String producers = producer().getProducerGroup();
        awaitEquals(7L, () -> Admin.committed(group, queue(topic, 0)));

        shows(mqadmin("consumerProgress -g", group), topic + " broker-a 0 7 7 0 0 20\\d\\d-.*", "Consume Diff Total: 0");
        shows(mqadmin("consumerProgress -s true -g", group), topic + " broker-a 0 7 7 \\S+ 0 0 .*");
        shows(mqadmin("consumerProgress"), group + " 1 V5_5_0 PUSH CLUSTERING \\d+ 0");
        shows(mqadmin("consumerConnection -g", group), id + " 127.0.0.1:\\d+ JAVA V5_5_0", topic + " \\*");
        shows(mqadmin("consumerStatus -g", group, "-i", consumer.buildMQClientId()), topic + " broker-a 0 7");
        shows(mqadmin("brokerConsumeStats -b", Broker.ADDRESS), topic + " " + group + " broker-a 0 7 7 0 .*");
        eventually(() -> shows(mqadmin("producerConnection -g", producers, "-t", topic), ".* 127.0.0.1:\\d+ JAVA V5_5_0"));
        shows(mqadmin("producer -b", Broker.ADDRESS), ".*" + producers + ".*clientId=.*");
    }

    @Test
    @RingmqOnly("its figures follow after a minute")
    void trafficAndBacklog() throws Exception {
        String topic = Admin.newTopic(1);
        fill(topic, 1, numbered("m", 9));
        String readers = Admin.newGroup();
        var puller = clients.puller(readers);
        puller.pull(queue(topic, 0), "*", 0, 6);
        puller.updateConsumeOffset(queue(topic, 0), 4);
        puller.getOffsetStore().updateConsumeOffsetToBroker(queue(topic, 0), 4, false);
        String rate = "(?!0\\.00)\\d+\\.\\d\\d";

        eventually(() -> shows(mqadmin("statsAll -t", topic), String.join(" ", topic, readers, "5", rate, rate, "9 6")));
        shows(mqadmin("consumerProgress -g", readers), topic + " broker-a 0 9 4 5 2 .*", "Consume TPS: " + rate);
    }

    @Test
    void aRunningConsumerIsSentBack() throws Exception {
        String topic = Admin.newTopic(1);
        var early = fill(topic, 1, numbered("early", 3));
        long between = instantBetween();
        var late = fill(topic, 1, numbered("late", 2));
        Inbox inbox = clients.listen(group, topic);
        inbox.expect(sorted(early, late));

        shows(mqadmin("resetOffsetByTime -g", group, "-t", topic, "-s " + between), "broker-a 0 3");

        inbox.expect(sorted(early, late, late));
    }

    @Test
    void aBacklogIsSkipped() throws Exception {
        String topic = Admin.newTopic(1);
        String idle = Admin.newGroup();
        fill(topic, 1, numbered("old", 4));

        shows(mqadmin("skipAccumulatedMessage -g", idle, "-t", topic), "broker-a 0 4");

        clients.listen(idle, topic).expect(fill(topic, 1, List.of("new")));
    }

    @Test
    void aMessageIsFoundInEveryWay() throws Exception {
        String topic = Admin.newTopic(1);
        send(message(topic, "first"));
        var sent = send(keyed(topic, "order-7", "wanted"));
        var consumer = Clients.pushConsumer(group, topic, "*");
        consumer.setPersistConsumerOffsetInterval(200);
        Inbox inbox = clients.listen(consumer);
        awaitEquals(2L, () -> Admin.committed(group, queue(topic, 0)));
        String[] found = {"Topic: " + topic, "Keys: \\[order-7]", "Queue Offset: 1", ".*trackType=CONSUMED,.*"};

        shows(mqadmin("queryMsgById -f UTF-8 -t", topic, "-i", sent.getOffsetMsgId()), found);
        shows(mqadmin("queryMsgByUniqueKey -t", topic, "-i", sent.getMsgId()), found);
        shows(mqadmin("queryMsgByOffset -b broker-a -i 0 -o 1 -f UTF-8 -t", topic), found);
        shows(mqadmin("queryMsgByKey -k order-7 -t", topic), sent.getMsgId() + " 0 1.*");
        shows(mqadmin("printMsg -t", topic), ".*BODY: first", ".*BODY: wanted");
        shows(mqadmin("queryMsgById -t", topic, "-i", sent.getOffsetMsgId(), "-g", group, "-d", consumer.buildMQClientId()),
                ".*consumeResult=CR_SUCCESS.*");
        inbox.expect(List.of("first", "wanted", "wanted"));
    }

    @Test
    @RingmqOnly("it pages only with its RocksDB index, and from the oldest")
    void messagesAreFoundByTagPageByPage() throws Exception {
        String topic = Admin.newTopic(2);
        var newestFirst = new ArrayList<String>();
        for (int number = 0; number < 3; number++) {
            newestFirst.add(0, send(tagged(topic, "paid", "wanted"), number % 2).getMsgId());
            send(tagged(topic, "shipped", "other"));
        }
        String query = "queryMsgByKey -p T -k paid -m 2 -t " + topic;

        var first = rows(mqadmin(query));
        var second = rows(mqadmin(query, "-l", first.get(1)[3]));

        assertEquals(newestFirst.subList(0, 2), first.stream().map(row -> row[0]).toList());
        assertEquals(newestFirst.subList(2, 3), second.stream().map(row -> row[0]).toList());
    }

    @Test
    void aMessageIsTraced() throws Exception {
        String topic = Admin.newTopic(1);
        var producer = clients.start(new DefaultMQProducer(unique("producers"), Users.ADMIN, true, null));
        var consumer = new DefaultMQPushConsumer(group, Users.ADMIN, new AllocateMessageQueueAveragely(), true, null);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(topic, "*");
        String id = producer.send(message(topic, "traced")).getMsgId();
        clients.listen(consumer).expect(List.of("traced"));
        awaitEquals(Set.of("Pub", "SubAfter", "SubBefore"), () -> Set.copyOf(Admin.traceSteps("RMQ_SYS_TRACE_TOPIC", id)));

        shows(mqadmin("queryMsgTraceById -i", id),
                "Pub " + producer.getProducerGroup() + " .* success", "Sub " + group + " .* success");
    }

    @Test
    @RingmqOnly("it shows passwords")
    void aUserAndItsRules() throws Exception {
        String topic = Admin.newTopic(1);
        String user = unique("user");
        String subject = "User:" + user;
        String rule = String.join(" ", IN_CLUSTER, "-s", subject, "-r Topic:" + topic + ",Group:shop-*");
        var producer = clients.start(new DefaultMQProducer(unique("producers"), Users.signer(user, "second-secret")));

        mqadmin("createUser", IN_CLUSTER, "-p first-secret -u", user);
        mqadmin("updateUser", IN_CLUSTER, "-p second-secret -u", user);
        mqadmin("createAcl", rule, "-a Pub,Sub -i 127.0.0.0/8 -d Allow");
        producer.send(message(topic, "allowed"));
        shows(mqadmin("getUser", IN_CLUSTER, "-u", user), user + " null Normal enable");
        shows(mqadmin("listUser", IN_CLUSTER), user + " null Normal enable", "admin null Super enable");
        shows(mqadmin("getAcl", IN_CLUSTER, "-s", subject), subject + " Custom Group:shop-\\* \\[Pub, Sub] \\[127.0.0.0/8] Allow");

        mqadmin("updateAcl", rule, "-a Pub -d Deny");
        assertRefused(Code.NO_PERMISSION, () -> producer.send(message(topic, "denied")));
        mqadmin("deleteAcl", IN_CLUSTER, "-s", subject, "-r Group:shop-*");
        String rules = mqadmin("listAcl", IN_CLUSTER);
        shows(rules, subject + " Custom Topic:" + topic + " \\[Pub] \\[] Deny");
        assertFalse(rules.contains("shop-"), rules);
        mqadmin("deleteUser", IN_CLUSTER, "-u", user);
        assertFalse(mqadmin("listUser", IN_CLUSTER).contains(user));
    }

    @Test
    void listsOfTopicsAndGroupsFromFiles(@TempDir Path folder) throws Exception {
        String first = unique("topic");
        String second = unique("topic");
        String topics = """
                [{"topicName": "%s", "readQueueNums": 3, "writeQueueNums": 3, "perm": 6},
                 {"topicName": "%s", "readQueueNums": 2, "writeQueueNums": 1, "perm": 4,
                  "attributes": {"+message.type": "FIFO"}}]""".formatted(first, second);
        String groups = "[{\"groupName\": \"%s\", \"retryMaxTimes\": 4}]".formatted(group);

        // With -c, mqadmin prints its usage after it has succeeded.
        mqadmin("updateTopicList -b", Broker.ADDRESS, "-f", Files.writeString(folder.resolve("t"), topics).toString());
        mqadmin("updateSubGroupList -b", Broker.ADDRESS, "-f", Files.writeString(folder.resolve("g"), groups).toString());

        awaitEquals(List.of(2, 1, Admin.READ), () -> Admin.route(second));
        shows(mqadmin("topicRoute -t", first), "\"readQueueNums\":3,");
        shows(mqadmin("getConsumerConfig -g", group), "retryMaxTimes = 4");
    }

    @Test
    void aUserIsCopiedToABrokerThatHasIt() throws Exception {
        String user = unique("user");
        mqadmin("createUser", IN_CLUSTER, "-p first-secret -t Super -u", user);

        shows(mqadmin("copyUser -f", Broker.ADDRESS, "-t", Broker.ADDRESS, "-u", user), "copy user of .* success.");

        var producer = clients.start(new DefaultMQProducer(unique("producers"), Users.signer(user, "first-secret")));
        producer.send(message(Admin.newTopic(1), "it has kept its secret"));
    }

    private static long figure(String name) {
        String table = mqadmin("brokerStatus -b", Broker.ADDRESS);
        var row = Pattern.compile("(?m)^" + name + " ?: (\\d+)$").matcher(table);
        assertTrue(row.find(), table);
        return Long.parseLong(row.group(1));
    }

    /** The words of each line below the heading. */
    private static List<String[]> rows(String table) {
        return table.lines().dropWhile(line -> !line.startsWith("#")).skip(1).map(line -> line.split(" ")).toList();
    }

    /** Each pattern must match a whole line. */
    private static void shows(String output, String... patterns) {
        for (String pattern : patterns) {
            assertTrue(output.lines().anyMatch(line -> line.matches(pattern)), "no line is " + pattern + " in\n" + output);
        }
    }

    /** What it prints, with columns one space apart. */
    private static String mqadmin(String... words) {
        String printed = Mqadmin.run((String.join(" ", words) + " -n " + Broker.NAME_SERVER).split(" "), Users.ADMIN);
        String output = printed.replaceAll("[ \\t]+", " ").replaceAll("(?m)^ | $", "");
        assertFalse(output.contains("\nat org.apache") || output.contains("usage:"), output);
        return output;
    }
}
