import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.FieldNamingPolicy;
import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.net.Socket;
import java.util.Base64;
import java.util.Collection;
import java.util.List;
import java.util.Map;

/** The connection to the tests, as ../README.md describes it. */
abstract class Driver {
    record Command(
            long number, String command, String client, String address, List<String> topics, String user,
            String secret, String group, String filter, boolean sql, Message message, String id, String handle,
            long seconds, String codec, String broker, List<String> words, String namespace) {}

    record Message(
            String topic, String body, String tag, Collection<String> keys, Map<String, String> properties,
            String group, Long deliverAt, Integer priority, String liteTopic, String id, int attempt) {
        byte[] bytes() {
            return Base64.getDecoder().decode(body);
        }

        boolean fails() {
            return new String(bytes(), UTF_8).equals("fail");
        }
    }

    record Receipt(String id, String recallHandle) {}

    private record Reply(long number, Object result, String error) {}

    private static final Gson JSON =
            new GsonBuilder().setFieldNamingPolicy(FieldNamingPolicy.LOWER_CASE_WITH_UNDERSCORES).create();

    private PrintStream output;

    abstract Object run(Command command) throws Exception;

    final void serve(String port) throws IOException {
        try (var tests = new Socket("127.0.0.1", Integer.parseInt(port))) {
            output = new PrintStream(tests.getOutputStream(), true, UTF_8);
            new BufferedReader(new InputStreamReader(tests.getInputStream(), UTF_8))
                    .lines()
                    .forEach(line -> new Thread(() -> answer(JSON.fromJson(line, Command.class))).start());
        } finally {
            // The clients' threads and shutdown hooks would keep the JVM alive.
            Runtime.getRuntime().halt(0);
        }
    }

    final Message callBack(String client, Message message) {
        output.println(JSON.toJson(Map.of("callback", client, "message", message)));
        return message;
    }

    private void answer(Command command) {
        Reply reply;
        try {
            reply = new Reply(command.number(), run(command), null);
        } catch (Exception failure) {
            var text = new StringBuilder();
            for (Throwable cause = failure; cause != null; cause = cause.getCause()) {
                text.append(cause).append("; ");
            }
            reply = new Reply(command.number(), null, text.toString());
        }
        output.println(JSON.toJson(reply));
    }
}
