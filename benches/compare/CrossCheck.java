import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.remoting.exception.RemotingException;

/** An open-loop load from the Java client, to show that ringmq-loadgen favours neither broker. */
public final class CrossCheck {
    private static final long SECOND = 1_000_000_000L;
    private static final long DRAIN_LIMIT = 10 * SECOND;
    private static final int WARM_UP_WINDOW = 64;
    private static final int UNMEASURED = -1;

    private final Map<String, String> flags = new HashMap<>();
    private final int rate;
    private final int firstMeasured;
    private final int total;
    private final byte[] filler;
    private final Meter acked;
    private final Meter received;
    private final AtomicLong refused = new AtomicLong();
    private volatile long start;

    /** Keeps the time of one kind of event for each message. */
    private final class Meter {
        final AtomicLongArray times = new AtomicLongArray(total);
        final AtomicLong count = new AtomicLong();
        final AtomicLong unmeasured = new AtomicLong();

        void record(int message) {
            if (message == UNMEASURED) {
                unmeasured.incrementAndGet();
            } else if (times.compareAndSet(message, 0, System.nanoTime())) {
                count.incrementAndGet();
            }
        }

        long perSecond() {
            long inTime = IntStream.range(0, total).mapToLong(times::get)
                    .filter(time -> time >= due(firstMeasured) && time < due(total)).count();
            return inTime * rate / (total - firstMeasured);
        }

        String percentiles() {
            long[] sorted = IntStream.range(firstMeasured, total).filter(i -> times.get(i) != 0)
                    .mapToLong(i -> (times.get(i) - due(i)) / 1000).sorted().toArray();
            Object[] values = Arrays.stream(new double[] {0.5, 0.99, 0.999, 1})
                    .mapToObj(q -> sorted.length == 0 ? 0 : sorted[(int) (q * (sorted.length - 1))])
                    .toArray();
            return "{\"p50\":%s,\"p99\":%s,\"p999\":%s,\"max\":%s}".formatted(values);
        }
    }

    private CrossCheck(String[] arguments) {
        for (String argument : arguments) {
            String[] pair = argument.substring(2).split("=", 2);
            flags.put(pair[0], pair[1]);
        }
        rate = number("rate");
        firstMeasured = rate;
        total = firstMeasured + rate * number("duration");
        filler = new byte[number("size")];
        new Random().nextBytes(filler);
        acked = new Meter();
        received = new Meter();
    }

    public static void main(String[] arguments) {
        // The client's threads would keep the JVM alive.
        try {
            new CrossCheck(arguments).run();
            System.exit(0);
        } catch (Exception failure) {
            System.err.println("error: " + failure);
            System.exit(1);
        }
    }

    private int number(String flag) {
        return Integer.parseInt(flags.get(flag));
    }

    private long due(int message) {
        return start + message * SECOND / rate;
    }

    @SuppressWarnings("deprecation")
    private void run() throws Exception {
        String topic = flags.get("topic");
        var producer = new DefaultMQProducer(topic + "-producers");
        producer.setNamesrvAddr(flags.get("server"));
        producer.setRetryTimesWhenSendAsyncFailed(0);
        producer.start();
        var config = new TopicConfig(topic, number("queues"), number("queues"), 6);
        producer.getDefaultMQProducerImpl().getMqClientFactory().getMQClientAPIImpl()
                .createTopic(flags.get("broker"), "TBW102", config, 10_000);
        Thread.sleep(500); // The broker tells the name server afterwards.
        consume(topic);
        warmUp(producer, topic);
        produce(producer, topic);
        while (!drained() && System.nanoTime() < due(total) + DRAIN_LIMIT) {
            Thread.sleep(10);
        }
        Files.writeString(Path.of(flags.get("json")), result());
    }

    private void consume(String topic) throws Exception {
        var consumer = new DefaultMQPushConsumer(topic + "-consumers");
        consumer.setNamesrvAddr(flags.get("server"));
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            messages.forEach(each -> received.record(ByteBuffer.wrap(each.getBody()).getInt()));
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
    }

    /** A closed loop: an open one would bury a client that is not yet compiled. */
    private void warmUp(DefaultMQProducer producer, String topic) {
        long end = System.nanoTime() + number("warmup") * SECOND;
        for (long sent = 0; System.nanoTime() < end; ) {
            if (sent - received.unmeasured.get() - refused.get() < WARM_UP_WINDOW) {
                send(producer, topic, UNMEASURED);
                sent++;
            } else {
                LockSupport.parkNanos(SECOND / 1000);
            }
        }
        LockSupport.parkNanos(SECOND / 2);
        refused.set(0);
    }

    private void produce(DefaultMQProducer producer, String topic) {
        start = System.nanoTime();
        for (int index = 0; index < total; index++) {
            while (System.nanoTime() < due(index)) {
                LockSupport.parkNanos(due(index) - System.nanoTime());
            }
            send(producer, topic, index);
        }
    }

    private void send(DefaultMQProducer producer, String topic, int message) {
        byte[] body = ByteBuffer.wrap(filler.clone()).putInt(message).array();
        try {
            producer.send(new Message(topic, body), callback(message));
        } catch (MQClientException | RemotingException | InterruptedException failure) {
            refused.incrementAndGet();
        }
    }

    private SendCallback callback(int message) {
        return new SendCallback() {
            @Override
            public void onSuccess(SendResult result) {
                if (result.getSendStatus() == SendStatus.SEND_OK) {
                    acked.record(message);
                } else {
                    refused.incrementAndGet();
                }
            }

            @Override
            public void onException(Throwable failure) {
                refused.incrementAndGet();
            }
        };
    }

    private boolean drained() {
        long count = acked.count.get();
        return count + refused.get() >= total && received.count.get() >= count;
    }

    private String result() {
        long lost = IntStream.range(0, total)
                .filter(i -> acked.times.get(i) != 0 && received.times.get(i) == 0).count();
        return """
                {"sent":%s,"acked":%s,"failed":%s,"received":%s,"lost":%s,"acked_per_second":%s,
                "warmup":{"acked":%s},
                "received_per_second":%s,"send_latency_us":%s,"end_to_end_latency_us":%s}
                """.formatted(total, acked.count, total - acked.count.get(), received.count, lost,
                acked.perSecond(), acked.unmeasured, received.perSecond(),
                acked.percentiles(), received.percentiles());
    }
}
