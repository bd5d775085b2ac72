package geminga.spring;

import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.DeadLetterPolicy;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.pulsar.annotation.PulsarListenerConsumerBuilderCustomizer;
import org.springframework.pulsar.core.PulsarTemplate;
import org.springframework.pulsar.listener.DefaultPulsarConsumerErrorHandler;
import org.springframework.pulsar.listener.PulsarConsumerErrorHandler;
import org.springframework.pulsar.listener.PulsarDeadLetterPublishingRecoverer;
import org.springframework.util.backoff.FixedBackOff;

/** The two ways to give up on a message. Neither names its dead-letter topic. */
@Configuration(proxyBeanMethods = false)
class FailureHandling {
  static final int RETRIES = 2;

  private static final int PAUSE_MILLIS = 100;

  @Bean
  DeadLetterPolicy clientsPolicy() {
    return DeadLetterPolicy.builder().maxRedeliverCount(RETRIES).build();
  }

  @Bean
  PulsarListenerConsumerBuilderCustomizer<String> quickRedelivery() {
    return builder -> builder.negativeAckRedeliveryDelay(PAUSE_MILLIS, TimeUnit.MILLISECONDS);
  }

  @Bean
  PulsarConsumerErrorHandler<String> springsRecoverer(PulsarTemplate<String> template) {
    return new DefaultPulsarConsumerErrorHandler<>(
        new PulsarDeadLetterPublishingRecoverer<>(template),
        new FixedBackOff(PAUSE_MILLIS, RETRIES));
  }
}
