package support;

import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;
import org.junit.jupiter.api.extension.ConditionEvaluationResult;
import org.junit.jupiter.api.extension.ExecutionCondition;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.extension.ExtensionContext;
import org.junit.platform.commons.support.AnnotationSupport;

/** A deliberate difference from Apache RocketMQ, where the test is skipped. */
@Target({ElementType.METHOD, ElementType.TYPE})
@Retention(RetentionPolicy.RUNTIME)
@ExtendWith(RingmqOnly.Condition.class)
public @interface RingmqOnly {
    /** What RocketMQ does instead. */
    String value();

    final class Condition implements ExecutionCondition {
        @Override
        public ConditionEvaluationResult evaluateExecutionCondition(ExtensionContext context) {
            return AnnotationSupport.findAnnotation(context.getElement(), RingmqOnly.class)
                    .filter(mark -> !Boolean.parseBoolean(System.getenv("RUN_RINGMQ_ONLY")))
                    .map(mark -> ConditionEvaluationResult.disabled(mark.value()))
                    .orElse(ConditionEvaluationResult.enabled("applies to this broker"));
        }
    }
}
