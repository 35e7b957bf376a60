import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.stream.LongStream;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.Message;

/**
 * Threads that each call the Java client's {@code send} and wait. One JVM serves every step and
 * both brokers, so it is warmed up once. Each line of input is a step, and gets one line of JSON.
 */
public final class SyncSenders {
    private static final String TOPIC = "java";
    private static final int QUEUES = 16;
    private static final long MILLISECOND = 1_000_000L;
    private static final byte[] BODY = new byte[1024];
    private static int clients;

    private static final class Sender extends Thread {
        final DefaultMQProducer producer;
        final long from;
        final long to;
        final LongStream.Builder micros = LongStream.builder();
        long failed;

        Sender(DefaultMQProducer producer, long from, long to) {
            this.producer = producer;
            this.from = from;
            this.to = to;
        }

        @Override
        public void run() {
            for (long began; (began = System.nanoTime()) < to; ) {
                boolean isStored = send();
                if (began >= from && isStored) {
                    micros.add((System.nanoTime() - began) / 1000);
                } else if (began >= from) {
                    failed++;
                }
            }
        }

        boolean send() {
            try {
                return producer.send(new Message(TOPIC, BODY)).getSendStatus() == SendStatus.SEND_OK;
            } catch (Exception failure) {
                return false;
            }
        }
    }

    public static void main(String[] arguments) {
        new Random().nextBytes(BODY);
        // The client's threads would keep the JVM alive.
        try (var input = new BufferedReader(new InputStreamReader(System.in))) {
            for (String line; (line = input.readLine()) != null; ) {
                String[] words = line.split(" ");
                int[] numbers = Arrays.stream(words).skip(2).mapToInt(Integer::parseInt).toArray();
                var producers = connect(words[0], words[1], numbers[0]);
                String result = measure(producers, numbers[1], numbers[2], numbers[3]);
                producers.forEach(DefaultMQProducer::shutdown);
                System.out.println(result);
            }
            System.exit(0);
        } catch (Exception failure) {
            System.out.println("error: " + failure);
            System.exit(1);
        }
    }

    private static List<DefaultMQProducer> connect(String nameServer, String broker, int count)
            throws Exception {
        var producers = new ArrayList<DefaultMQProducer>();
        for (int index = 0; index < count; index++) {
            var producer = new DefaultMQProducer(TOPIC + "-producers");
            producer.setNamesrvAddr(nameServer);
            // Producers of one instance would share a connection.
            producer.setInstanceName("client-" + clients++);
            producer.setRetryTimesWhenSendFailed(0);
            producer.start();
            if (index == 0) {
                createTopic(producer, broker);
            }
            producer.send(new Message(TOPIC, BODY), 30_000);
            producers.add(producer);
        }
        return producers;
    }

    @SuppressWarnings("deprecation")
    private static void createTopic(DefaultMQProducer producer, String broker) throws Exception {
        producer.getDefaultMQProducerImpl().getMqClientFactory().getMQClientAPIImpl()
                .createTopic(broker, "TBW102", new TopicConfig(TOPIC, QUEUES, QUEUES, 6), 30_000);
        Thread.sleep(200); // RocketMQ's broker tells the name server afterwards.
    }

    private static String measure(
            List<DefaultMQProducer> producers, int threads, int leadInMillis, int millis)
            throws InterruptedException {
        long fromUnixMillis = System.currentTimeMillis() + leadInMillis;
        long from = System.nanoTime() + leadInMillis * MILLISECOND;
        long to = from + millis * MILLISECOND;
        var senders = new ArrayList<Sender>();
        for (int index = 0; index < threads; index++) {
            senders.add(new Sender(producers.get(index % producers.size()), from, to));
        }
        senders.forEach(Thread::start);
        for (Sender sender : senders) {
            sender.join();
        }
        long[] sorted = senders.stream().flatMapToLong(it -> it.micros.build()).sorted().toArray();
        long failed = senders.stream().mapToLong(it -> it.failed).sum();
        Object[] percentiles = Arrays.stream(new double[] {0.5, 0.99, 0.999, 1})
                .mapToObj(q -> sorted.length == 0 ? 0 : sorted[(int) (q * (sorted.length - 1))])
                .toArray();
        return ("{\"sent\":%s,\"acked\":%s,\"failed\":%s,\"acked_per_second\":%s,"
                + "\"measured_from_unix_seconds\":%s,\"send_latency_us\":%s}").formatted(
                sorted.length + failed, sorted.length, failed, sorted.length * 1000.0 / millis,
                fromUnixMillis / 1000.0,
                "{\"p50\":%s,\"p99\":%s,\"p999\":%s,\"max\":%s}".formatted(percentiles));
    }
}
