package support;

import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Stream;
import org.junit.platform.engine.TestExecutionResult;
import org.junit.platform.engine.TestSource;
import org.junit.platform.engine.support.descriptor.MethodSource;
import org.junit.platform.launcher.TestExecutionListener;
import org.junit.platform.launcher.TestIdentifier;

/** Prints a line per test, in the format of Go's tests, so that the runner reads only one. */
final class Report implements TestExecutionListener {
    private final Map<TestIdentifier, Long> started = new ConcurrentHashMap<>();
    private volatile boolean failed;

    static String name(Optional<TestSource> source, String displayName) {
        if (source.orElse(null) instanceof MethodSource method) {
            String parameters = displayName.startsWith("[") ? " " + displayName : "";
            return method.getClassName() + "." + method.getMethodName() + parameters;
        }
        return displayName;
    }

    boolean failed() {
        return failed;
    }

    @Override
    public void executionStarted(TestIdentifier test) {
        started.put(test, System.nanoTime());
    }

    @Override
    public void executionSkipped(TestIdentifier test, String reason) {
        System.out.println("--- SKIP: " + name(test.getSource(), test.getDisplayName()) + ": " + reason);
    }

    @Override
    public void executionFinished(TestIdentifier test, TestExecutionResult result) {
        boolean passed = result.getStatus() == TestExecutionResult.Status.SUCCESSFUL;
        if (passed && !test.isTest()) {
            return;
        }
        if (!passed) {
            failed = true;
        }
        String name = name(test.getSource(), test.getDisplayName());
        double seconds = (System.nanoTime() - started.get(test)) / 1e9;
        String cause = result.getThrowable().map(Report::describe).orElse("");
        System.out.println("--- %s: %s (%.2fs)%s".formatted(passed ? "PASS" : "FAIL", name, seconds, cause));
    }

    private static String describe(Throwable failure) {
        var text = new StringBuilder();
        for (Throwable cause = failure; cause != null; cause = cause.getCause()) {
            text.append("\n    ").append(cause);
            Stream.of(cause.getStackTrace())
                    .filter(frame -> !frame.getClassName().matches("(org\\.junit|java|jdk|io\\.netty)\\..*"))
                    .forEach(frame -> text.append("\n        at ").append(frame));
        }
        return text.toString();
    }
}
