package geminga.support;

/** A step that may throw. */
@FunctionalInterface
public interface Action {
  /** Takes the step. */
  void run() throws Exception;
}
