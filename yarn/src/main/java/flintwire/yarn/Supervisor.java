package flintwire.yarn;

import java.io.IOException;
import java.util.concurrent.TimeUnit;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Keeps one child running until it is stopped.
 *
 * <p>Its thread starts a child, waits for it to exit, pauses, and starts the next. So at most one
 * child has the port, and nothing that a child does ends the loop.
 */
final class Supervisor {
  private static final Logger LOG = LoggerFactory.getLogger(Supervisor.class);

  private static final long FIRST_PAUSE_MILLIS = 100;
  /** Spark's clients retry for 15 seconds by default, so they outlast the longest pause. */
  private static final long LONGEST_PAUSE_MILLIS = 10_000;
  /** A child that ran this long was no part of a series of failures. */
  private static final long STEADY_NANOS = TimeUnit.MINUTES.toNanos(1);

  private final Launcher launcher;
  private final Thread thread = Child.daemon("supervisor", this::keepRunning);

  private boolean hasListened;
  private String lastFailure = "it is still starting";
  /** Null while a child listens. */
  private Long downSince = System.nanoTime();

  Supervisor(Launcher launcher) {
    this.launcher = launcher;
  }

  /** Returns once a child listens. If none does in time this throws, but the attempts go on. */
  synchronized void start(long timeoutMillis) throws IOException, InterruptedException {
    thread.start();
    long deadline = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(timeoutMillis);
    while (!hasListened) {
      long left = deadline - System.nanoTime();
      if (left <= 0) {
        throw new IOException("The shuffle service is not listening: " + lastFailure);
      }
      TimeUnit.NANOSECONDS.timedWait(this, left);
    }
  }

  /** Returns once the child has exited, and so has freed its port and its store. */
  void stop() throws InterruptedException {
    thread.interrupt();
    thread.join();
  }

  /** Why no child has been listening for that long, or null if one has. */
  synchronized String outage(long minMillis) {
    long minNanos = TimeUnit.MILLISECONDS.toNanos(minMillis);
    boolean isLong = downSince != null && System.nanoTime() - downSince >= minNanos;
    return isLong ? lastFailure : null;
  }

  private void keepRunning() {
    long pause = FIRST_PAUSE_MILLIS;
    try {
      while (true) {
        long startedAt = System.nanoTime();
        String failure = runChild();
        noteFailure(failure);
        if (System.nanoTime() - startedAt > STEADY_NANOS) {
          pause = FIRST_PAUSE_MILLIS;
        }
        LOG.error("The shuffle service will be started again in {} ms: {}", pause, failure);
        Thread.sleep(pause);
        pause = Math.min(2 * pause, LONGEST_PAUSE_MILLIS);
      }
    } catch (InterruptedException e) {
      LOG.info("The shuffle service has stopped");
    }
  }

  /** Returns why the child is no longer running. */
  private String runChild() throws InterruptedException {
    try {
      return launcher.runChild(this::noteListening);
    } catch (IOException | RuntimeException e) {
      return e.toString();
    }
  }

  private synchronized void noteListening() {
    hasListened = true;
    downSince = null;
    notifyAll();
  }

  private synchronized void noteFailure(String failure) {
    lastFailure = failure;
    downSince = downSince == null ? (Long) System.nanoTime() : downSince;
  }
}
