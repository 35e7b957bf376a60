package support;

import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import org.junit.platform.engine.FilterResult;
import org.junit.platform.engine.discovery.DiscoverySelectors;
import org.junit.platform.launcher.PostDiscoveryFilter;
import org.junit.platform.launcher.TagFilter;
import org.junit.platform.launcher.core.LauncherDiscoveryRequestBuilder;
import org.junit.platform.launcher.core.LauncherFactory;

/** Runs test classes: first the ordinary tests in parallel, then each {@link Crash} and {@link Alone} test. */
public final class Main {
    private Main() {}

    /** The arguments are a pattern for the tests' names, and the classes. */
    public static void main(String[] arguments) {
        var pattern = Pattern.compile(arguments[0], Pattern.CASE_INSENSITIVE);
        var classes = List.of(arguments).subList(1, arguments.length);
        var report = new Report();
        run(classes, pattern, false, report);
        run(classes, pattern, true, report);
        // The clients leave threads behind that would keep the JVM alive.
        System.exit(report.failed() ? 1 : 0);
    }

    private static void run(List<String> classes, Pattern pattern, boolean alone, Report report) {
        PostDiscoveryFilter named = test -> FilterResult.includedIf(
                pattern.matcher(Report.name(test.getSource(), test.getDisplayName())).find());
        var request = LauncherDiscoveryRequestBuilder.request()
                .selectors(classes.stream().map(DiscoverySelectors::selectClass).toList())
                .filters(named, alone ? TagFilter.includeTags("alone") : TagFilter.excludeTags("alone"))
                .configurationParameters(Map.of(
                        "junit.jupiter.execution.timeout.default", "3m",
                        "junit.jupiter.execution.parallel.enabled", String.valueOf(!alone),
                        "junit.jupiter.execution.parallel.mode.default", "concurrent",
                        "junit.jupiter.execution.parallel.config.strategy", "fixed",
                        "junit.jupiter.execution.parallel.config.fixed.parallelism", "12"))
                .build();
        LauncherFactory.create().execute(request, report);
    }
}
