import static java.lang.Double.parseDouble;
import static java.lang.Integer.parseInt;

import java.io.IOException;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.spark.SparkConf;
import org.apache.spark.network.TransportContext;
import org.apache.spark.network.buffer.ManagedBuffer;
import org.apache.spark.network.client.RpcResponseCallback;
import org.apache.spark.network.client.TransportClient;
import org.apache.spark.network.server.NoOpRpcHandler;
import org.apache.spark.network.server.RpcHandler;
import org.apache.spark.network.shuffle.BlockFetchingListener;
import org.apache.spark.network.shuffle.ExternalBlockHandler;
import org.apache.spark.network.shuffle.ExternalBlockStoreClient;
import org.apache.spark.network.shuffle.protocol.ExecutorShuffleInfo;
import org.apache.spark.rpc.RpcEndpointRef;
import org.apache.spark.rpc.RpcEnv;
import org.apache.spark.util.ThreadUtils;

/**
 * Spark's side of the benchmarks, on loopback. Every mode also takes spark.KEY=VALUE.
 *
 * <pre>
 * echo
 * endpoint
 * service local-dir=DIR
 * rpc     port=PORT [size=64]
 * ask     port=PORT [size=64]
 * blocks  port=PORT spark.app.id=APP executor=ID maps=N partitions=N
 *         [shuffle=0] [batch=in-flight/4] [register=DIR [sub-dirs=64]]
 * </pre>
 *
 * <p>A server prints "listening on ADDRESS" and runs until its input ends. A client takes
 * [in-flight=1] [warm-up=10] [seconds=5], and prints "measuring" and then one line of JSON. It sends
 * each request from the callback of the one before, on Netty's own thread, which is the fastest way
 * to drive Spark.
 */
public final class SparkBench {
  private static final long REGISTRATION_TIMEOUT_MS = 30_000;

  private final Settings settings;
  private final int inFlight;

  private SparkBench(Settings settings) {
    this.settings = settings;
    this.inFlight = parseInt(settings.get("in-flight", "1"));
  }

  public static void main(String[] arguments) {
    try {
      new SparkBench(new Settings(Arrays.copyOfRange(arguments, 1, arguments.length)))
          .run(arguments[0]);
    } catch (Exception e) {
      e.printStackTrace();
      System.exit(1);
    }
    System.exit(0);
  }

  private void run(String mode) throws IOException, InterruptedException, ExecutionException {
    switch (mode) {
      case "echo" -> serve("rpc", new Echo());
      case "service" -> serve("shuffle", service());
      case "endpoint" -> serveEndpoint();
      case "ask" -> report(startAsks());
      case "rpc" -> report(startRpcs());
      case "blocks" -> report(startFetches());
      default -> throw new IllegalArgumentException("unknown mode " + mode);
    }
  }

  private RpcHandler service() throws IOException {
    String[] localDirs = {settings.get("local-dir")};
    return new ExternalBlockHandler(settings.transportConf("shuffle"), null, localDirs, false);
  }

  private void serve(String module, RpcHandler handler) throws IOException {
    int port = settings.server(new TransportContext(settings.transportConf(module), handler)).getPort();
    announce(port);
  }

  private static void serveEndpoint() throws IOException {
    RpcEnv env = RpcPeer.createEnv(new SparkConf(false), true);
    env.setupEndpoint("echo", new RpcEcho(env));
    announce(env.address().port());
  }

  private static void announce(int port) throws IOException {
    System.out.println("listening on " + Settings.HOST + ":" + port);
    System.in.transferTo(OutputStream.nullOutputStream());
  }

  private void report(Meter meter) throws InterruptedException, ExecutionException {
    double warmUp = parseDouble(settings.get("warm-up", "10"));
    System.out.println(meter.measure(warmUp, parseDouble(settings.get("seconds", "5"))));
  }

  private Meter startRpcs() throws IOException, InterruptedException {
    TransportClient client =
        settings
            .clients(new TransportContext(settings.transportConf("rpc"), new NoOpRpcHandler()))
            .createClient(Settings.HOST, parseInt(settings.get("port")));
    byte[] body = new byte[parseInt(settings.get("size", "64"))];
    Meter meter = new Meter();
    for (int i = 0; i < inFlight; i++) {
      new RpcLoop(client, body, meter).next();
    }
    return meter;
  }

  private Meter startAsks() {
    RpcEndpointRef echo =
        RpcPeer.createEnv(new SparkConf(false), false)
            .setupEndpointRefByURI("spark://echo@" + Settings.HOST + ":" + settings.get("port"));
    String text = "x".repeat(parseInt(settings.get("size", "64")));
    Meter meter = new Meter();
    for (int i = 0; i < inFlight; i++) {
      ask(echo, text, meter);
    }
    return meter;
  }

  private static void ask(RpcEndpointRef echo, String text, Meter meter) {
    long start = System.nanoTime();
    echo.ask(text, RpcPeer.ANY)
        .onComplete(
            reply -> {
              if (reply.isFailure()) {
                meter.failed(reply.failed().get());
              } else {
                meter.finished(start, text.length());
                ask(echo, text, meter);
              }
              return null;
            },
            ThreadUtils.sameThread());
  }

  private Meter startFetches() throws IOException, InterruptedException {
    ExternalBlockStoreClient client =
        new ExternalBlockStoreClient(
            settings.transportConf("shuffle"),
            settings,
            settings.authenticates(),
            REGISTRATION_TIMEOUT_MS);
    client.init(settings.appId());
    int port = parseInt(settings.get("port"));
    String executor = settings.get("executor");
    String register = settings.get("register", null);
    if (register != null) {
      ExecutorShuffleInfo info =
          new ExecutorShuffleInfo(
              register.split(","),
              parseInt(settings.get("sub-dirs", "64")),
              "org.apache.spark.shuffle.sort.SortShuffleManager");
      client.registerWithShuffleServer(Settings.HOST, port, executor, info);
    }

    String shuffle = settings.get("shuffle", "0");
    int partitions = parseInt(settings.get("partitions"));
    String[] blocks = new String[parseInt(settings.get("maps")) * partitions];
    Arrays.setAll(blocks, i -> "shuffle_" + shuffle + "_" + i / partitions + "_" + i % partitions);
    int batch = parseInt(settings.get("batch", Integer.toString(Math.max(1, inFlight / 4))));
    if (inFlight % batch != 0 || batch > blocks.length) {
      throw new IllegalArgumentException("batch must divide in-flight, and fit the shuffle");
    }

    Fetches fetches = new Fetches(client, port, executor, blocks, new AtomicLong(), new Meter());
    for (int i = 0; i < inFlight / batch; i++) {
      fetches.next(batch);
    }
    return fetches.meter();
  }

  private static final class Echo extends NoOpRpcHandler {
    @Override
    public void receive(TransportClient client, ByteBuffer message, RpcResponseCallback reply) {
      // Spark frees the message when this returns.
      reply.onSuccess(ByteBuffer.allocate(message.remaining()).put(message).flip());
    }
  }

  /** Keeps one RPC in flight. */
  private static final class RpcLoop implements RpcResponseCallback {
    private final TransportClient client;
    private final byte[] body;
    private final Meter meter;
    private long start;

    RpcLoop(TransportClient client, byte[] body, Meter meter) {
      this.client = client;
      this.body = body;
      this.meter = meter;
    }

    void next() {
      start = System.nanoTime();
      client.sendRpc(ByteBuffer.wrap(body), this);
    }

    @Override
    public void onSuccess(ByteBuffer reply) {
      meter.finished(start, reply.remaining());
      next();
    }

    @Override
    public void onFailure(Throwable cause) {
      meter.failed(cause);
    }
  }

  /** Goes round the blocks of a shuffle, a batch to a request. */
  private record Fetches(
      ExternalBlockStoreClient client,
      int port,
      String executor,
      String[] blocks,
      AtomicLong cursor,
      Meter meter) {
    void next(int batch) {
      long first = cursor.getAndAdd(batch);
      String[] wanted = new String[batch];
      Arrays.setAll(wanted, i -> blocks[(int) ((first + i) % blocks.length)]);
      AtomicInteger missing = new AtomicInteger(batch);
      long start = System.nanoTime();
      BlockFetchingListener listener =
          new BlockFetchingListener() {
            @Override
            public void onBlockFetchSuccess(String block, ManagedBuffer data) {
              meter.finished(start, data.size());
              if (missing.decrementAndGet() == 0) {
                next(batch);
              }
            }

            @Override
            public void onBlockFetchFailure(String block, Throwable cause) {
              meter.failed(cause);
            }
          };
      client.fetchBlocks(Settings.HOST, port, executor, wanted, listener, null);
    }
  }
}
