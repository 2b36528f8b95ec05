import io.fabric8.kubernetes.api.model.Pod;
import io.fabric8.kubernetes.client.utils.Serialization;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.spark.SparkConf;
import org.apache.spark.deploy.k8s.KubernetesConf;
import org.apache.spark.deploy.k8s.KubernetesUtils;
import org.apache.spark.deploy.k8s.SparkPod;
import org.apache.spark.deploy.k8s.features.LocalDirsFeatureStep;
import scala.Option;

/** Prints the variables that Spark's step for local directories adds to the pod template named. */
public final class ExecutorTemplate {
  private ExecutorTemplate() {}

  public static void main(String[] args) throws Exception {
    Pod template = Serialization.unmarshal(Files.readString(Path.of(args[0])), Pod.class);
    SparkPod pod = KubernetesUtils.selectSparkContainer(template, Option.empty());
    var conf = KubernetesConf.createExecutorConf(new SparkConf(), "1", "app", Option.empty(), 0);
    pod = new LocalDirsFeatureStep(conf, "/not/the/volume").configurePod(pod);
    pod.container().getEnv().forEach(it -> System.out.println(it.getName() + "=" + it.getValue()));
  }
}
