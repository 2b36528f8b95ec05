import java.io.BufferedReader;
import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.channels.Channels;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.stream.IntStream;
import org.apache.spark.SecurityManager;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkContext;
import org.apache.spark.rpc.RpcEndpointRef;
import org.apache.spark.rpc.RpcEnv;
import org.apache.spark.rpc.RpcTimeout;
import scala.Option;
import scala.reflect.ClassTag;

/**
 * A real RpcEnv with the endpoint "echo", driven by lines on standard input.
 *
 * <p>Usage: {@code RpcPeer server|client|driver [spark.KEY=VALUE...]}. A client does not listen; a
 * driver is a whole SparkContext. It prints "ready PORT", then answers each of these commands with
 * "ok RESULT" or "error CAUSES". Tabs separate the words.
 *
 * <pre>
 * ask URI TEXT            send URI TEXT
 * introduce URI           asks with a reference to "echo"
 * follow URI TEXT NEXT    asks TEXT, and asks NEXT of the reference in the reply
 * add PATH                adds it to the driver as a file and as a jar, and gives both URIs
 * download URI PATH
 * flood URI TEXT COUNT    makes that many asks at once, and counts the echoes
 * </pre>
 */
public final class RpcPeer {
  static final ClassTag<Object> ANY = ClassTag.Any();
  static final PrintStream OUT = new PrintStream(System.out, true, StandardCharsets.UTF_8);

  private final SparkContext driver;
  private final RpcEnv env;
  private final RpcEndpointRef echo;

  private RpcPeer(String mode, SparkConf conf) {
    if (mode.equals("driver")) {
      conf.set("spark.ui.enabled", "false").set("spark.driver.host", Settings.HOST);
      driver = new SparkContext("local[1]", "peer", conf);
      env = driver.env().rpcEnv();
    } else {
      driver = null;
      env = createEnv(conf, mode.equals("server"));
    }
    echo = env.setupEndpoint("echo", new RpcEcho(env));
  }

  public static void main(String[] arguments) throws Exception {
    SparkConf conf = new SparkConf(false);
    for (String argument : arguments) {
      String[] pair = argument.split("=", 2);
      if (pair.length == 2 && pair[0].startsWith("spark.")) {
        conf.set(pair[0], pair[1]);
      }
    }
    new RpcPeer(arguments[0], conf).obey();
    System.exit(0);
  }

  static RpcEnv createEnv(SparkConf conf, boolean listens) {
    var security =
        new SecurityManager(conf, Option.empty(), SecurityManager.$lessinit$greater$default$3());
    return RpcEnv.create("peer", Settings.HOST, 0, conf, security, !listens);
  }

  private void obey() throws IOException {
    OUT.println("ready " + (env.address() == null ? 0 : env.address().port()));
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line; (line = input.readLine()) != null; ) {
      String[] words = line.split("\t");
      try {
        OUT.println("ok " + run(words));
      } catch (Exception failure) {
        StringBuilder causes = new StringBuilder("error");
        for (Throwable cause = failure; cause != null; cause = cause.getCause()) {
          causes.append(" <- ").append(cause.toString().replace('\n', ' '));
        }
        OUT.println(causes);
      }
    }
  }

  private Object run(String[] words) throws IOException {
    switch (words[0]) {
      case "ask":
        return lookUp(words).askSync(words[2], ANY);
      case "send":
        lookUp(words).send(words[2]);
        return "sent";
      case "flood":
        return flood(lookUp(words), words[2], Integer.parseInt(words[3]));
      case "introduce":
        return lookUp(words).askSync(echo, ANY);
      case "follow":
        return ((RpcEndpointRef) lookUp(words).askSync(words[2], ANY)).askSync(words[3], ANY);
      case "add":
        // On a cluster addFile calls the file server, but in local mode only addJar does.
        driver.addJar(words[1]);
        return env.fileServer().addFile(new File(words[1])) + " " + driver.listJars().head();
      case "download":
        try (InputStream file = Channels.newInputStream(env.openChannel(words[1]))) {
          return Files.copy(file, Path.of(words[2]));
        }
      default:
        throw new IllegalArgumentException("unknown command " + words[0]);
    }
  }

  private long flood(RpcEndpointRef target, String text, int count) {
    var replies = IntStream.range(0, count).mapToObj(i -> target.ask(text, ANY)).toList();
    RpcTimeout timeout = env.defaultLookupTimeout();
    return replies.stream().map(timeout::awaitResult).filter(text::equals).count();
  }

  private RpcEndpointRef lookUp(String[] words) {
    return env.setupEndpointRefByURI(words[1]);
  }
}
