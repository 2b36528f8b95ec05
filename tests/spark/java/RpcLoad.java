import java.util.Arrays;
import java.util.Locale;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.spark.rpc.RpcEndpointRef;
import org.apache.spark.util.ThreadUtils;

/** Keeps small asks of an echo in flight: each reply makes the next ask, on the thread it came on. */
final class RpcLoad {
  private static final String MESSAGE = "0123456789abcdef";

  private final RpcEndpointRef echo;
  /** The latest latencies, in nanoseconds. */
  private final long[] latencies = new long[1 << 20];
  private final AtomicInteger replies = new AtomicInteger();
  private volatile boolean stopped;
  private volatile Object wrongReply;

  RpcLoad(RpcEndpointRef echo) {
    this.echo = echo;
  }

  /** Returns the measurement as JSON. */
  String run(int inFlight, double warmUpSeconds, double seconds) throws InterruptedException {
    for (int i = 0; i < inFlight; i++) {
      ask();
    }
    Thread.sleep((long) (warmUpSeconds * 1e3));
    replies.set(0);
    long start = System.nanoTime();
    Thread.sleep((long) (seconds * 1e3));
    int count = replies.get();
    double elapsed = (System.nanoTime() - start) / 1e9;
    stopped = true;
    if (wrongReply != null || count == 0) {
      throw new IllegalStateException(count + " replies; wrong reply: " + wrongReply);
    }
    long[] sorted = Arrays.copyOf(latencies, Math.min(count, latencies.length));
    Arrays.sort(sorted);
    return String.format(
        Locale.ROOT,
        "{\"per_second\":%.0f,\"p50_us\":%.1f,\"p99_us\":%.1f}",
        count / elapsed,
        sorted[sorted.length / 2] / 1e3,
        sorted[(int) (sorted.length * 0.99)] / 1e3);
  }

  private void ask() {
    long start = System.nanoTime();
    echo.ask(MESSAGE, RpcPeer.ANY)
        .onComplete(
            reply -> {
              if (reply.isFailure() || !MESSAGE.equals(reply.get())) {
                wrongReply = reply;
              } else if (!stopped) {
                latencies[replies.getAndIncrement() % latencies.length] = System.nanoTime() - start;
                ask();
              }
              return null;
            },
            ThreadUtils.sameThread());
  }
}
