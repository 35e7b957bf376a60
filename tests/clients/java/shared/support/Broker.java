package support;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.io.IOException;
import java.net.Socket;
import java.util.Objects;

/** The broker that the runner has started. */
public final class Broker {
    public static final String NAME_SERVER = Objects.requireNonNull(System.getenv("NAMESRV_ADDR"));
    public static final String ADDRESS = Objects.requireNonNull(System.getenv("BROKER_ADDR"));
    public static final String CLUSTER = "DefaultCluster";
    public static final String NAME = "broker-a";

    private Broker() {}

    /** Sends SIGKILL. Only for {@link Crash} tests. */
    public static void kill() throws IOException {
        ask("kill");
    }

    /** Returns once the broker is ready again. */
    public static void start() throws IOException {
        ask("start");
    }

    public static void killAndRestart() throws IOException {
        kill();
        start();
    }

    private static void ask(String command) throws IOException {
        try (var runner = new Socket("127.0.0.1", Integer.parseInt(System.getenv("CONTROL_PORT")))) {
            runner.getOutputStream().write((command + "\n").getBytes(UTF_8));
            assertEquals("done\n", new String(runner.getInputStream().readAllBytes(), UTF_8), command);
        }
    }
}
