package geminga.defining;

import static geminga.support.Threads.inBackground;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.Closeable;
import java.io.DataInputStream;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.concurrent.atomic.AtomicLong;

/**
 * Breaks a connection at an exact byte. It speaks SOCKS 5, since a client that is told of such a
 * proxy uses it for every node that a look-up names.
 */
final class CuttingProxy implements Closeable {
  private static final byte[] NO_AUTHENTICATION = {5, 0};
  private static final byte[] CONNECTED = {5, 0, 0, 1, 0, 0, 0, 0, 0, 0};
  private static final int IPV4 = 1;

  private final ServerSocket listener = new ServerSocket(0, 0, InetAddress.getLoopbackAddress());
  /** Of both directions of all connections. It is below zero once the cut is made. */
  private final AtomicLong bytesLeft = new AtomicLong(Long.MAX_VALUE);

  private CuttingProxy() throws IOException {}

  static CuttingProxy start() throws IOException {
    var proxy = new CuttingProxy();
    inBackground(proxy::acceptUntilClosed);
    return proxy;
  }

  InetSocketAddress address() {
    return new InetSocketAddress(listener.getInetAddress(), listener.getLocalPort());
  }

  void cutOnceAfter(long bytes) {
    bytesLeft.set(bytes);
  }

  boolean hasCut() {
    return bytesLeft.get() < 0;
  }

  @Override
  public void close() throws IOException {
    listener.close();
  }

  private void acceptUntilClosed() throws IOException {
    while (!listener.isClosed()) {
      Socket client = listener.accept();
      inBackground(() -> serve(client));
    }
  }

  private void serve(Socket client) throws IOException {
    try (client; Socket node = connectAsAsked(client)) {
      inBackground(() -> copy(node, client));
      copy(client, node);
    }
  }

  private static Socket connectAsAsked(Socket client) throws IOException {
    var input = new DataInputStream(client.getInputStream());
    input.skipNBytes(1); // The version.
    input.skipNBytes(input.readUnsignedByte()); // The ways to authenticate.
    client.getOutputStream().write(NO_AUTHENTICATION);

    input.skipNBytes(3); // The version, CONNECT, and a reserved byte.
    InetAddress host = input.readUnsignedByte() == IPV4
        ? InetAddress.getByAddress(input.readNBytes(4))
        : InetAddress.getByName(new String(input.readNBytes(input.readUnsignedByte()), UTF_8));
    var node = new Socket(host, input.readUnsignedShort());
    client.getOutputStream().write(CONNECTED);
    return node;
  }

  private void copy(Socket from, Socket to) throws IOException {
    try (from; to) {
      byte[] buffer = new byte[1 << 16];
      for (int count; (count = from.getInputStream().read(buffer)) > 0; ) {
        long allowed = bytesLeft.getAndAdd(-count);
        if (0 <= allowed && allowed < count) {
          to.getOutputStream().write(buffer, 0, (int) allowed);
          return;
        }
        to.getOutputStream().write(buffer, 0, count);
      }
    }
  }
}
