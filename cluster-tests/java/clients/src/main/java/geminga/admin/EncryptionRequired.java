package geminga.admin;

import static geminga.support.Check.equal;
import static geminga.support.Keys.asDataUrl;
import static geminga.support.Messages.next;

import geminga.support.Fixture;
import geminga.support.Scenario;
import java.security.KeyPair;
import java.security.KeyPairGenerator;
import org.apache.pulsar.client.api.Consumer;

/** A namespace that takes only encrypted payloads. */
public final class EncryptionRequired extends Fixture {
  @Scenario
  public void onlyEncryptingProducersAreLetIn() throws Exception {
    admin.namespaces().setEncryptionRequiredStatus(namespace, true);
    try (var probe = new ProducerProbe(topic)) {
      probe.waitUntilRefused("(?i)encrypt");
    }

    KeyPair keys = KeyPairGenerator.getInstance("RSA").generateKeyPair();
    Consumer<String> consumer =
        consumer().defaultCryptoKeyReader(asDataUrl(keys.getPrivate())).subscribe();
    producer()
        .addEncryptionKey("key")
        .defaultCryptoKeyReader(asDataUrl(keys.getPublic()))
        .create()
        .send("secret");
    equal("the decrypted message", "secret", next(consumer).getValue());
  }
}
