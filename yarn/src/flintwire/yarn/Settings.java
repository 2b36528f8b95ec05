package flintwire.yarn;

import java.io.File;
import java.net.URL;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Collectors;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.yarn.conf.YarnConfiguration;

/** What the NodeManager's configuration means for the child. */
final class Settings {
  private static final String OVERLAY = "spark-shuffle-site.xml";
  private static final String MERGER_KEY = "spark.shuffle.push.server.mergedShuffleFileManagerImpl";
  private static final String NO_MERGER =
      "org.apache.spark.network.shuffle.NoOpMergedShuffleFileManager";

  private final Configuration conf;

  Settings(Configuration nodeManagers) {
    conf = new Configuration(nodeManagers);
    URL overlay = Thread.currentThread().getContextClassLoader().getResource(OVERLAY);
    if (overlay != null) {
      conf.addResource(overlay);
    }
  }

  boolean stopOnFailure() {
    return conf.getBoolean("spark.yarn.shuffle.stopOnFailure", false);
  }

  /** Other users can read a command line, so Spark's keys, with their passwords, are not in it. */
  List<String> commandLine(File stateDir) {
    String program = conf.getTrimmed("spark.flintwire.yarn.program", "flintwire");
    List<String> command =
        new ArrayList<>(Arrays.asList(program, "shuffle-service", "--supervised", "--verbose"));
    command.add("--state-dir=" + stateDir);
    if (conf.getBoolean("spark.authenticate", false)) {
      command.add("--per-app-secrets");
    }
    String host = conf.getTrimmed("spark.flintwire.yarn.bindHost", "0.0.0.0");
    command.add("--listen=" + host + ":" + conf.getTrimmed("spark.shuffle.service.port", "7337"));
    String http = conf.getTrimmed("spark.flintwire.yarn.http", "");
    if (!http.isEmpty()) {
      command.add("--http=" + http);
    }
    localDirs().forEach(dir -> command.add("--root=" + dir));
    return command;
  }

  Map<String, String> sparkKeys() {
    Map<String, String> keys = new TreeMap<>();
    // On YARN, Spark's service merges only when it is told to.
    keys.put(MERGER_KEY, NO_MERGER);
    for (Map.Entry<String, String> entry : conf) {
      if (entry.getKey().startsWith("spark.")) {
        // Unlike the entry's value, this has its ${...} expanded.
        keys.put(entry.getKey(), conf.getTrimmed(entry.getKey()));
      }
    }
    return keys;
  }

  /** The directories that the NodeManager gives an application's containers. */
  List<String> applicationDirs(String user, String appId) {
    return localDirs().stream()
        .map(dir -> String.join("/", dir, "usercache", user, "appcache", appId))
        .collect(Collectors.toList());
  }

  /** Each may be a path or a file: URI. */
  private List<String> localDirs() {
    return Arrays.stream(conf.getTrimmedStrings(YarnConfiguration.NM_LOCAL_DIRS))
        .filter(dir -> !dir.isEmpty())
        .map(dir -> new File(new Path(dir).toUri().getPath()).getAbsolutePath())
        .collect(Collectors.toList());
  }
}
