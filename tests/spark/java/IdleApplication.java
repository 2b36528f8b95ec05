import java.io.IOException;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkContext;

/** Asks the Master at its argument for executors, and runs until standard input ends. */
public final class IdleApplication {
  private IdleApplication() {}

  public static void main(String[] args) throws IOException {
    var conf = new SparkConf().setMaster(args[0]).setAppName("idle");
    conf.set("spark.ui.enabled", "false").set("spark.cores.max", "1");
    conf.set("spark.executor.extraJavaOptions", "-Da=1 -Db=2").setExecutorEnv("COLOR", "red");
    var context = new SparkContext(conf);
    System.in.readAllBytes();
    context.stop();
  }
}
