import static java.lang.Double.parseDouble;
import static java.lang.Integer.parseInt;

import java.io.IOException;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.LongAdder;
import org.apache.spark.network.TransportContext;
import org.apache.spark.network.buffer.ManagedBuffer;
import org.apache.spark.network.buffer.NioManagedBuffer;
import org.apache.spark.network.server.BlockPushNonFatalFailure;
import org.apache.spark.network.server.BlockPushNonFatalFailure.ReturnCode;
import org.apache.spark.network.shuffle.BlockPushingListener;
import org.apache.spark.network.shuffle.ExternalBlockHandler;
import org.apache.spark.network.shuffle.ExternalBlockStoreClient;
import org.apache.spark.network.shuffle.MergeFinalizerListener;
import org.apache.spark.network.shuffle.RemoteBlockPushResolver;
import org.apache.spark.network.shuffle.protocol.MergeStatuses;
import org.apache.spark.network.util.TransportConf;

/**
 * Spark's side of push-based shuffle, on loopback. Both modes also take spark.KEY=VALUE.
 *
 * <pre>
 * service local-dir=DIR
 * push    port=PORT spark.app.id=APP pushers=N tasks=N maps=N partitions=N size=BYTES
 *         warm-up=SECONDS seconds=SECONDS
 * </pre>
 *
 * <p>The service prints "listening on ADDRESS" and runs until its input ends. The client pushes,
 * finalizes and removes one shuffle after another. Each pusher has a connection and runs that many
 * map tasks on it. It prints "measuring", and then "pushed MERGED COLLISIONS SECONDS".
 */
public final class SparkMerger {
  private static final long REGISTRATION_TIMEOUT_MS = 30_000;

  private final List<ExternalBlockStoreClient> pushers = new ArrayList<>();
  private final ExecutorService threads = Executors.newCachedThreadPool();
  private final LongAdder collisions = new LongAdder();
  private final int port;
  private final int tasks;
  private final int maps;
  private final int partitions;
  private final ByteBuffer block;
  private int shuffle;

  private SparkMerger(Settings settings) {
    port = parseInt(settings.get("port"));
    tasks = parseInt(settings.get("tasks"));
    maps = parseInt(settings.get("maps"));
    partitions = parseInt(settings.get("partitions"));
    block = ByteBuffer.allocate(parseInt(settings.get("size")));
    for (int i = 0; i < parseInt(settings.get("pushers")); i++) {
      ExternalBlockStoreClient pusher =
          new ExternalBlockStoreClient(
              settings.transportConf("shuffle"), settings, false, REGISTRATION_TIMEOUT_MS);
      pusher.init(settings.appId());
      pushers.add(pusher);
    }
  }

  public static void main(String[] arguments) {
    try {
      Settings settings = new Settings(Arrays.copyOfRange(arguments, 1, arguments.length));
      switch (arguments[0]) {
        case "service" -> serve(settings);
        case "push" -> {
          SparkMerger client = new SparkMerger(settings);
          client.pushFor(parseDouble(settings.get("warm-up")));
          System.out.println("measuring");
          System.out.println(client.pushFor(parseDouble(settings.get("seconds"))));
        }
        default -> throw new IllegalArgumentException("unknown mode " + arguments[0]);
      }
    } catch (Exception e) {
      e.printStackTrace();
      System.exit(1);
    }
    System.exit(0);
  }

  private static void serve(Settings settings) throws IOException {
    TransportConf conf = settings.transportConf("shuffle");
    String[] localDirs = {settings.get("local-dir")};
    ExternalBlockHandler handler =
        new ExternalBlockHandler(
            conf, null, new RemoteBlockPushResolver(conf, null), localDirs, false);
    int port = settings.server(new TransportContext(conf, handler)).getPort();
    System.out.println("listening on " + Settings.HOST + ":" + port);
    System.in.transferTo(OutputStream.nullOutputStream());
  }

  private String pushFor(double seconds) throws InterruptedException, ExecutionException {
    long start = System.nanoTime();
    long merged = 0;
    double elapsed;
    do {
      merged += pushShuffle();
      elapsed = (System.nanoTime() - start) / 1e9;
    } while (elapsed < seconds);
    return "pushed " + merged + " " + collisions.sumThenReset() + " " + elapsed;
  }

  /** Returns how many blocks the service reports as merged. */
  private long pushShuffle() throws InterruptedException, ExecutionException {
    AtomicInteger nextMap = new AtomicInteger();
    List<Callable<Void>> slots = new ArrayList<>();
    for (int i = 0; i < pushers.size() * tasks; i++) {
      ExternalBlockStoreClient pusher = pushers.get(i / tasks);
      slots.add(
          () -> {
            for (int map; (map = nextMap.getAndIncrement()) < maps; ) {
              pushMap(pusher, map);
            }
            return null;
          });
    }
    for (Future<Void> slot : threads.invokeAll(slots)) {
      slot.get();
    }

    CompletableFuture<MergeStatuses> statuses = new CompletableFuture<>();
    MergeFinalizerListener listener =
        new MergeFinalizerListener() {
          @Override
          public void onShuffleMergeSuccess(MergeStatuses answer) {
            statuses.complete(answer);
          }

          @Override
          public void onShuffleMergeFailure(Throwable cause) {
            statuses.completeExceptionally(cause);
          }
        };
    pushers.get(0).finalizeShuffleMerge(Settings.HOST, port, shuffle, 0, listener);
    long merged = Arrays.stream(statuses.get().sizes).sum() / block.capacity();
    pushers.get(0).removeShuffleMerge(Settings.HOST, port, shuffle++, -1);
    return merged;
  }

  private void pushMap(ExternalBlockStoreClient pusher, int map) throws InterruptedException {
    String[] names = new String[partitions];
    Arrays.setAll(names, reduce -> "shufflePush_" + shuffle + "_0_" + map + "_" + reduce);
    ManagedBuffer[] blocks = new ManagedBuffer[partitions];
    Arrays.setAll(blocks, reduce -> new NioManagedBuffer(block.duplicate()));
    CountDownLatch unanswered = new CountDownLatch(partitions);
    BlockPushingListener listener =
        new BlockPushingListener() {
          @Override
          public void onBlockPushSuccess(String name, ManagedBuffer data) {
            unanswered.countDown();
          }

          @Override
          public void onBlockPushFailure(String name, Throwable cause) {
            if (!(cause instanceof BlockPushNonFatalFailure refusal
                && refusal.getReturnCode() == ReturnCode.BLOCK_APPEND_COLLISION_DETECTED)) {
              cause.printStackTrace();
              Runtime.getRuntime().halt(1);
            }
            collisions.increment();
            unanswered.countDown();
          }
        };
    pusher.pushBlocks(Settings.HOST, port, names, blocks, listener);
    unanswered.await();
  }
}
