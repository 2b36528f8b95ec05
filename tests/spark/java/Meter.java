import java.util.Locale;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.concurrent.atomic.LongAdder;

/** Counts and times the requests that finish after a warm-up, without allocating. */
final class Meter {
  private static final int MAX_MICROS = 1_000_000;

  private final AtomicLongArray countByMicros = new AtomicLongArray(MAX_MICROS + 1);
  private final LongAdder measured = new LongAdder();
  private final LongAdder all = new LongAdder();
  private final LongAdder bytes = new LongAdder();
  private final CompletableFuture<Void> failure = new CompletableFuture<>();
  private volatile boolean measuring;

  void finished(long startNanos, long length) {
    all.increment();
    if (measuring) {
      long micros = TimeUnit.NANOSECONDS.toMicros(System.nanoTime() - startNanos);
      countByMicros.incrementAndGet((int) Math.min(micros, MAX_MICROS));
      measured.increment();
      bytes.add(length);
    }
  }

  void failed(Throwable cause) {
    failure.completeExceptionally(cause);
  }

  /** Lets the load run, and describes it as a JSON object. Any failed request is thrown. */
  String measure(double warmUpSeconds, double seconds)
      throws InterruptedException, ExecutionException {
    while (all.sum() == 0) {
      pause(0.01);
    }
    pause(warmUpSeconds);
    System.out.println("measuring");
    long start = System.nanoTime();
    measuring = true;
    pause(seconds);
    measuring = false;
    double elapsed = (System.nanoTime() - start) / 1e9;
    return String.format(
        Locale.ROOT,
        "{\"per_second\":%.1f,\"bytes_per_second\":%.1f,\"p50_us\":%d,\"p99_us\":%d,"
            + "\"count\":%d,\"bytes\":%d,\"seconds\":%.3f,\"count_with_warm_up\":%d}",
        measured.sum() / elapsed,
        bytes.sum() / elapsed,
        percentile(0.5),
        percentile(0.99),
        measured.sum(),
        bytes.sum(),
        elapsed,
        all.sum());
  }

  private void pause(double seconds) throws InterruptedException, ExecutionException {
    try {
      failure.get((long) (seconds * 1000), TimeUnit.MILLISECONDS);
    } catch (TimeoutException expected) {
      // Nothing failed in that time.
    }
  }

  private int percentile(double fraction) {
    long rank = (long) Math.ceil(measured.sum() * fraction);
    int micros = 0;
    while ((rank -= countByMicros.get(micros)) > 0 && micros < MAX_MICROS) {
      micros++;
    }
    return micros;
  }
}
