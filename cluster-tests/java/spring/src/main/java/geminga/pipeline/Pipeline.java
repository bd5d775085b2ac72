package geminga.pipeline;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.apache.pulsar.client.api.BatchReceivePolicy;
import org.apache.pulsar.client.api.SubscriptionType;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.boot.pulsar.autoconfigure.PulsarContainerFactoryCustomizer;
import org.springframework.context.annotation.Bean;
import org.springframework.pulsar.annotation.PulsarListener;
import org.springframework.pulsar.annotation.PulsarListenerConsumerBuilderCustomizer;
import org.springframework.pulsar.config.ConcurrentPulsarListenerContainerFactory;
import org.springframework.pulsar.core.PulsarTemplate;

/** Copies each message of {@code orders} to {@code debits} and {@code credits}, until killed. */
@SpringBootApplication(proxyBeanMethods = false)
public class Pipeline {
  private final PulsarTemplate<byte[]> template;

  Pipeline(PulsarTemplate<byte[]> template) {
    this.template = template;
  }

  public static void main(String[] args) throws InterruptedException {
    SpringApplication.run(Pipeline.class, "--spring.pulsar.transaction.enabled=true");
    Thread.currentThread().join();
  }

  /** The container opens a transaction around it, and acks the batch in that. */
  @PulsarListener(topics = "orders", subscriptionName = "pipeline", batch = true,
      subscriptionType = SubscriptionType.Shared, consumerCustomizer = "promptly")
  void carryOut(List<byte[]> orders) {
    List<CompletableFuture<?>> sends = new ArrayList<>();
    for (byte[] order : orders) {
      sends.add(template.sendAsync("debits", order));
      sends.add(template.sendAsync("credits", order));
    }
    sends.forEach(CompletableFuture::join);
  }

  @Bean
  static PulsarListenerConsumerBuilderCustomizer<byte[]> promptly() {
    return consumer -> consumer.negativeAckRedeliveryDelay(100, MILLISECONDS).batchReceivePolicy(
        BatchReceivePolicy.builder().maxNumMessages(200).timeout(50, MILLISECONDS).build());
  }

  /** What a killed instance has left open holds its topics back for this long. */
  @Bean
  static PulsarContainerFactoryCustomizer<ConcurrentPulsarListenerContainerFactory<?>> timeout() {
    return it -> it.getContainerProperties().transactions().setTimeout(Duration.ofSeconds(10));
  }
}
