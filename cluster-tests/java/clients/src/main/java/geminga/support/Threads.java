package geminga.support;

import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;

/** Work in the background. */
public final class Threads {
  private Threads() {}

  /** On a thread of its own, which does not keep the program alive. */
  public static Future<Void> inBackground(Action action) {
    var task = new FutureTask<Void>(() -> {
      action.run();
      return null;
    });
    var thread = new Thread(task);
    thread.setDaemon(true);
    thread.start();
    return task;
  }
}
