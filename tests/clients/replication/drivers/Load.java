import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Arrays;

/** The arguments, the loop of sends and the output that README.md describes. */
abstract class Load {
    record Place(int queue, long offset) {
        static final Place UNKNOWN = new Place(-1, -1);
    }

    interface Sender {
        Place send(byte[] body) throws Exception;
    }

    static final String USER = System.getenv("LOAD_USER");
    static final String SECRET = System.getenv("LOAD_SECRET");
    /** An ordered producer's key is its number's remainder by this. */
    static final int KEYS = 12;

    final String addresses;
    final int pollMillis;
    private final int pauseMillis;
    private final String[] clients;
    private volatile boolean isStopping;

    Load(String[] arguments) {
        addresses = arguments[0];
        pauseMillis = Integer.parseInt(arguments[1]);
        pollMillis = Integer.parseInt(arguments[2]);
        clients = Arrays.copyOfRange(arguments, 3, arguments.length);
    }

    abstract Sender startProducer(String role, String topic, String name) throws Exception;

    abstract void startConsumer(String topic, String name, boolean isOrdered) throws Exception;

    final void run() {
        try {
            for (String client : clients) {
                String[] parts = client.split(":");
                if (parts[0].startsWith("consume")) {
                    startConsumer(parts[1], parts[2], parts[0].equals("consume-in-order"));
                } else {
                    Sender sender = startProducer(parts[0], parts[1], parts[2]);
                    new Thread(() -> produce(parts[2], sender)).start();
                }
            }
            new BufferedReader(new InputStreamReader(System.in, UTF_8)).lines().forEach(line -> isStopping = true);
        } catch (Exception failure) {
            failure.printStackTrace();
        } finally {
            // The clients' threads and shutdown hooks would keep the JVM alive.
            Runtime.getRuntime().halt(0);
        }
    }

    static long numberOf(byte[] body) {
        return Long.parseLong(new String(body, UTF_8).strip());
    }

    static void delivered(String name, byte[] body, Place place) {
        print(name, "got", numberOf(body), System.currentTimeMillis(), place.queue(), place.offset());
    }

    private void produce(String name, Sender sender) {
        for (long number = 0; !isStopping; number++) {
            long began = System.currentTimeMillis();
            try {
                Place place = sender.send(String.format("%500d", number).getBytes(UTF_8));
                print(name, "ack", number, began, System.currentTimeMillis(), place.queue(), place.offset());
            } catch (Exception failure) {
                String cause = (failure + "; " + failure.getCause()).replaceAll("\\s+", " ");
                print(name, "failed", number, began, System.currentTimeMillis(), cause);
            }
            pause();
        }
        print(name, "stopped");
    }

    /** Sends the same message until it is acknowledged. */
    final Sender repeating(Sender sender) {
        return body -> {
            while (true) {
                try {
                    return sender.send(body);
                } catch (Exception failure) {
                    pause();
                }
            }
        };
    }

    final void pause() {
        try {
            Thread.sleep(pauseMillis);
        } catch (InterruptedException interruption) {
            throw new IllegalStateException(interruption);
        }
    }

    private static void print(Object... words) {
        System.out.println(String.join(" ", Arrays.stream(words).map(String::valueOf).toList()));
    }
}
