package geminga.support;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.StringWriter;
import java.security.Key;
import java.util.Base64;
import org.bouncycastle.openssl.jcajce.JcaPEMWriter;

/** Keys for encrypted payloads. */
public final class Keys {
  private Keys() {}

  public static String asDataUrl(Key key) throws IOException {
    var pem = new StringWriter();
    try (var writer = new JcaPEMWriter(pem)) {
      writer.writeObject(key);
    }
    return "data:application/x-pem-file;base64,"
        + Base64.getEncoder().encodeToString(pem.toString().getBytes(UTF_8));
  }
}
