package geminga.spring;

import java.util.UUID;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.pulsar.core.PulsarTopic;
import org.springframework.pulsar.core.PulsarTopicBuilder;

/** The topics, under names of this run's own. Spring creates those that are beans as it starts. */
@Configuration(value = "topics", proxyBeanMethods = false)
public class Topics {
  static final int PARTITIONS = 2;

  private final String prefix = "persistent://public/default/spring-" + UUID.randomUUID() + "-";

  /** Public, for the expressions in the listeners' annotations. */
  public String named(String name) {
    return prefix + name;
  }

  /** No client uses it, so only its declaration can have created it. */
  @Bean
  PulsarTopic unusedTopic(PulsarTopicBuilder builder) {
    return builder.name(named("unused")).build();
  }

  @Bean
  PulsarTopic nackedTopic(PulsarTopicBuilder builder) {
    return builder.name(named("nacked")).numberOfPartitions(PARTITIONS).build();
  }

  @Bean
  PulsarTopic recoveredTopic(PulsarTopicBuilder builder) {
    return builder.name(named("recovered")).numberOfPartitions(PARTITIONS).build();
  }
}
