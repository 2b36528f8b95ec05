package flintwire.yarn;

import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.function.BooleanSupplier;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The commands that wait for the child, as the lines that cli/src/shuffle/supervised.rs reads.
 *
 * <p>The NodeManager's event thread only queues a command, so no pipe can block it. A command stays
 * queued until a child has answered it or a later one for its application replaces it. Both kinds
 * can be repeated safely, so a child that dies before answering loses nothing.
 */
final class Commands {
  private static final Logger LOG = LoggerFactory.getLogger(Commands.class);

  private static final long MAX_WAIT_NANOS = TimeUnit.SECONDS.toNanos(1);

  /** By application, oldest first. */
  private final Map<String, Command> unanswered = new LinkedHashMap<>();
  /** The line that adds each application which has not stopped. */
  private final Map<String, String> running = new HashMap<>();

  /** For a new child, whose store may lack their secrets, as a JSON array. */
  synchronized String runningApplications() {
    return Json.array(running.values(), line -> line);
  }

  /**
   * Queues an application. If it is new, waits for the answer, so that its first container finds
   * the secret in force. The wait counts from the oldest unanswered command: a child that is down
   * or stuck costs the NodeManager one second in all, not one for each container.
   */
  synchronized void add(String appId, String serviceData, List<String> dirs) {
    String line =
        String.format(
            "{\"add\":{\"app_id\":%s,\"service_data\":%s,\"dirs\":%s}}",
            Json.string(appId), Json.string(serviceData), Json.array(dirs, Json::string));
    boolean isNew = !line.equals(running.put(appId, line));
    queue(appId, line);
    if (isNew && !awaitUnlessOverdue(() -> !unanswered.containsKey(appId))) {
      LOG.warn("The shuffle service is not answering, and will learn of {} when it does", appId);
    }
  }

  synchronized void remove(String appId) {
    running.remove(appId);
    queue(appId, "{\"remove\":{\"app_id\":" + Json.string(appId) + "}}");
  }

  /** Waits for a command, and leaves it queued. */
  synchronized Command oldest() throws InterruptedException {
    while (unanswered.isEmpty()) {
      wait();
    }
    return unanswered.values().iterator().next();
  }

  synchronized void answered(Command command) {
    unanswered.remove(command.appId, command);
    notifyAll();
  }

  /** Gives the commands that are queued their second to be answered. */
  synchronized void awaitAnswers() {
    awaitUnlessOverdue(unanswered::isEmpty);
  }

  private void queue(String appId, String line) {
    Command earlier = unanswered.get(appId);
    if (earlier == null || !earlier.line.equals(line)) {
      long queuedAt = earlier == null ? System.nanoTime() : earlier.queuedAt;
      unanswered.put(appId, new Command(appId, line, queuedAt));
      notifyAll();
    }
  }

  /** Returns whether the condition, which must hold of an empty queue, came to hold. */
  private boolean awaitUnlessOverdue(BooleanSupplier condition) {
    try {
      while (!condition.getAsBoolean()) {
        long left = oldest().queuedAt + MAX_WAIT_NANOS - System.nanoTime();
        if (left <= 0) {
          return false;
        }
        TimeUnit.NANOSECONDS.timedWait(this, left);
      }
      return true;
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      return false;
    }
  }

  static final class Command {
    final String appId;
    /** Holds the application's secret, so it is never logged. */
    final String line;

    private final long queuedAt;

    private Command(String appId, String line, long queuedAt) {
      this.appId = appId;
      this.line = line;
      this.queuedAt = queuedAt;
    }
  }
}
