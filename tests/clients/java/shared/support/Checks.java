package support;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.concurrent.Callable;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.junit.jupiter.api.function.Executable;

/** Assertions that JUnit lacks. */
public final class Checks {
    /** Long, for a busy machine: a passing test never waits this out. */
    public static final Duration PATIENCE = Duration.ofSeconds(45);

    private Checks() {}

    /** Repeats the check until it passes, and else fails as it last did. */
    public static void eventually(Duration limit, Executable check) throws InterruptedException {
        long deadline = System.nanoTime() + limit.toNanos();
        while (true) {
            try {
                check.execute();
                return;
            } catch (Throwable failure) {
                if (System.nanoTime() > deadline) {
                    throw new AssertionError("still failing after " + limit.toSeconds() + " s", failure);
                }
            }
            Thread.sleep(50);
        }
    }

    public static void eventually(Executable check) throws InterruptedException {
        eventually(PATIENCE, check);
    }

    public static <T> void awaitEquals(T expected, Callable<T> actual) throws InterruptedException {
        eventually(() -> assertEquals(expected, actual.call()));
    }

    public static void assertBetween(long low, long high, long actual) {
        assertTrue(low <= actual && actual <= high, actual + " is outside " + low + ".." + high);
    }

    /** Expects a response with this code, and returns the text that holds its remark. */
    public static String assertRefused(int code, Executable request) {
        Exception failure = assertThrows(Exception.class, request);
        for (Throwable cause = failure; cause != null; cause = cause.getCause()) {
            if (cause instanceof MQBrokerException refusal && refusal.getResponseCode() == code
                    || cause instanceof MQClientException error && error.getResponseCode() == code) {
                return cause.getMessage();
            }
        }
        throw new AssertionError("expected code " + code, failure);
    }
}
