import java.io.OutputStream;
import java.util.List;
import org.apache.spark.SecurityManager;
import org.apache.spark.SparkConf;
import org.apache.spark.deploy.ExternalShuffleService;
import org.apache.spark.network.TransportContext;
import org.apache.spark.network.server.TransportServer;
import org.apache.spark.network.shuffle.ExternalBlockHandler;
import org.apache.spark.network.util.MapConfigProvider;
import org.apache.spark.network.util.TransportConf;
import scala.Option;

/**
 * Spark's shuffle service over the directory named, until standard input ends. Spark's own main
 * class would listen on every interface.
 */
public final class SparkShuffleService {
  private SparkShuffleService() {}

  public static void main(String[] args) throws Exception {
    SparkConf conf =
        new SparkConf()
            .set("spark.local.dir", args[0])
            .set("spark.shuffle.service.db.enabled", "false");
    SecurityManager security = new SecurityManager(conf, Option.empty(), null);
    ExternalBlockHandler handler = new ExternalShuffleService(conf, security).getBlockHandler();
    TransportConf transport = new TransportConf("shuffle", MapConfigProvider.EMPTY);
    try (TransportContext context = new TransportContext(transport, handler, true);
        TransportServer server = context.createServer("127.0.0.1", 0, List.of())) {
      System.out.println("port " + server.getPort());
      System.in.transferTo(OutputStream.nullOutputStream());
    }
  }
}
