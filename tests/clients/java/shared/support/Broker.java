package support;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static support.Checks.awaitEquals;

import java.io.IOException;
import java.net.Socket;
import java.util.Objects;
import java.util.Set;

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
    public static void start() throws Exception {
        ask("start");
        // RocketMQ reports that it is ready before its name server has heard from it.
        awaitEquals(Set.of(NAME), () -> Admin.API.examineBrokerClusterInfo().getBrokerAddrTable().keySet());
    }

    public static void killAndRestart() throws Exception {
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
