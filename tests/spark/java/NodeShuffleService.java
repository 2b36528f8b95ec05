import java.io.OutputStream;
import java.util.Arrays;
import java.util.List;
import org.apache.spark.network.TransportContext;
import org.apache.spark.network.shuffle.ExternalBlockHandler;
import org.apache.spark.network.shuffle.RemoteBlockPushResolver;
import org.apache.spark.network.util.MapConfigProvider;
import org.apache.spark.network.util.TransportConf;

/**
 * The server that Spark 4 runs in a NodeManager, with merging and without recovery, in a JVM of its
 * own. It takes HOST PORT DIR..., and runs until standard input ends.
 */
public final class NodeShuffleService {
  private NodeShuffleService() {}

  public static void main(String[] args) throws Exception {
    TransportConf conf = new TransportConf("shuffle", MapConfigProvider.EMPTY);
    String[] dirs = Arrays.copyOfRange(args, 2, args.length);
    var merger = new RemoteBlockPushResolver(conf, null);
    var handler = new ExternalBlockHandler(conf, null, merger, dirs, false);
    try (var context = new TransportContext(conf, handler, true);
        var server = context.createServer(args[0], Integer.parseInt(args[1]), List.of())) {
      System.out.println("listening on " + args[0] + ":" + server.getPort());
      System.in.transferTo(OutputStream.nullOutputStream());
    }
  }
}
