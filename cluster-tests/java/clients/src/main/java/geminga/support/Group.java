package geminga.support;

import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/**
 * The scenarios of some classes, and how many of them may run at once.
 *
 * <p>If the environment has {@code ONLY}, a regular expression, just those run whose
 * {@code Class.method} has a match.
 */
public record Group(int threads, List<Class<?>> classes) {
  private static final Pattern ONLY = Pattern.compile(System.getenv().getOrDefault("ONLY", ""));

  public static Group concurrent(Class<?>... classes) {
    return new Group(8, List.of(classes));
  }

  /** For scenarios that kill nodes, which would disturb any that ran beside them. */
  public static Group sequential(Class<?>... classes) {
    return new Group(1, List.of(classes));
  }

  /** Returns whether all passed. The arguments go to each class's constructor. */
  public boolean run(List<String> arguments) throws InterruptedException {
    List<Callable<Boolean>> runs = new ArrayList<>();
    for (Method scenario : scenarios()) {
      runs.add(() -> passes(scenario, arguments));
    }
    long passed = 0;
    for (Future<Boolean> outcome : Executors.newFixedThreadPool(threads).invokeAll(runs)) {
      passed += hasPassed(outcome) ? 1 : 0;
    }
    System.err.printf("%d of %d scenarios passed%n", passed, runs.size());
    return passed > 0 && passed == runs.size();
  }

  private List<Method> scenarios() {
    return classes.stream()
        .flatMap(type -> Stream.of(type.getDeclaredMethods())
            .sorted(Comparator.comparing(Method::getName)))
        .filter(method -> method.isAnnotationPresent(Scenario.class))
        .filter(method -> ONLY.matcher(nameOf(method)).find())
        .toList();
  }

  private static boolean hasPassed(Future<Boolean> outcome) throws InterruptedException {
    try {
      return outcome.get();
    } catch (ExecutionException brokenRunner) {
      brokenRunner.printStackTrace();
      return false;
    }
  }

  private static boolean passes(Method scenario, List<String> arguments) throws Exception {
    long started = System.nanoTime();
    try {
      var constructor = scenario.getDeclaringClass().getConstructors()[0];
      scenario.invoke(constructor.newInstance(arguments.toArray()));
    } catch (InvocationTargetException failure) {
      System.err.print(describe(scenario, failure.getCause()));
      return false;
    }
    System.err.printf("ok %s (%.1f s)%n", nameOf(scenario), (System.nanoTime() - started) / 1e9);
    return true;
  }

  /** Leaves out the frames of libraries, which would bury the few that say where it failed. */
  private static String describe(Method scenario, Throwable failure) {
    var text = new StringBuilder("FAILED " + nameOf(scenario) + ": " + failure + "\n");
    Stream.of(failure.getStackTrace())
        .filter(frame -> frame.getClassName().startsWith("geminga."))
        .filter(frame -> !frame.getClassName().equals(Group.class.getName()))
        .forEach(frame -> text.append("    at ").append(frame).append('\n'));
    return text.toString();
  }

  private static String nameOf(Method scenario) {
    return scenario.getDeclaringClass().getSimpleName() + "." + scenario.getName();
  }
}
