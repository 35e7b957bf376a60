package support;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.tools.command.MQAdminStartup;

/** `mqadmin`, through its own main class. */
public final class Mqadmin {
    private Mqadmin() {}

    /** What it prints. Its failures are stack traces, and no exit code. The signer may be null. */
    public static synchronized String run(String[] words, RPCHook signer) {
        var printed = new ByteArrayOutputStream();
        PrintStream out = System.out;
        PrintStream err = System.err;
        try (var capture = new PrintStream(printed, true, UTF_8)) {
            System.setOut(capture);
            System.setErr(capture);
            MQAdminStartup.main0(words, signer);
        } finally {
            System.setOut(out);
            System.setErr(err);
        }
        return printed.toString(UTF_8);
    }
}
