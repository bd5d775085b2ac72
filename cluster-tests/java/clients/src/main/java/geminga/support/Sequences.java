package geminga.support;

import static geminga.support.Check.equal;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** Follows keys whose messages are numbered from 0. Any thread may add to it. */
public final class Sequences {
  private final Map<String, Integer> counts = new HashMap<>();
  private final List<String> skips = new ArrayList<>();
  private int repeats;

  public synchronized void add(String key, int number) {
    int count = counts.getOrDefault(key, 0);
    if (number > count) {
      skips.add(key + ": " + number + " came before " + count);
    }
    repeats += number < count ? 1 : 0;
    counts.put(key, Math.max(count, number + 1));
  }

  /** How many have come, not counting repeats. Fails if one came ahead of its turn. */
  public synchronized int total() {
    equal("messages out of order", List.of(), skips.stream().limit(5).toList());
    return counts.values().stream().mapToInt(count -> count).sum();
  }

  public synchronized int repeats() {
    return repeats;
  }
}
