package geminga.admin;

import static geminga.support.Check.equal;
import static geminga.support.Messages.next;
import static java.nio.charset.StandardCharsets.UTF_8;

import geminga.support.Fixture;
import geminga.support.Scenario;
import java.io.IOException;
import java.io.StringWriter;
import java.security.Key;
import java.security.KeyPair;
import java.security.KeyPairGenerator;
import java.util.Base64;
import org.apache.pulsar.client.api.Consumer;
import org.bouncycastle.openssl.jcajce.JcaPEMWriter;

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

  private static String asDataUrl(Key key) throws IOException {
    var pem = new StringWriter();
    try (var writer = new JcaPEMWriter(pem)) {
      writer.writeObject(key);
    }
    return "data:application/x-pem-file;base64,"
        + Base64.getEncoder().encodeToString(pem.toString().getBytes(UTF_8));
  }
}
