package flintwire.yarn;

import java.io.File;
import java.io.IOException;
import java.net.URL;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.yarn.conf.YarnConfiguration;

/** What the NodeManager's configuration means for the child. */
final class Settings {
  private static final String OVERLAY = "spark-shuffle-site.xml";
  private static final String MERGER_KEY = "spark.shuffle.push.server.mergedShuffleFileManagerImpl";
  private static final String NO_MERGER =
      "org.apache.spark.network.shuffle.NoOpMergedShuffleFileManager";
  private static final String[] PASSWORDS = {
    "keyStorePassword", "keyPassword", "privateKeyPassword", "trustStorePassword"
  };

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

  /** Empty if none is set. */
  String program() {
    return conf.getTrimmed("spark.flintwire.yarn.program", "");
  }

  String metricsNamespace() {
    return conf.getTrimmed("spark.yarn.shuffle.service.metrics.namespace", "sparkShuffleService");
  }

  /** Zero means never. */
  long unhealthyAfterMillis() {
    String key = "spark.flintwire.yarn.unhealthyAfter";
    String time = conf.getTrimmed(key, "2m").toLowerCase(Locale.ROOT).replaceAll("min$", "m");
    if (!time.matches("0|\\d{1,9}(ms|s|m|h|d)")) {
      throw new IllegalArgumentException(key + " must be 0, or a time with its unit, such as 2m");
    }
    return conf.getTimeDurationHelper(key, time, TimeUnit.MILLISECONDS);
  }

  /** The engine of Spark's stores, if it is set. */
  Optional<Backend> backend() {
    String name = conf.getTrimmed("spark.shuffle.service.db.backend", "");
    return Arrays.stream(Backend.values()).filter(it -> it.name().equalsIgnoreCase(name)).findAny();
  }

  /** Other users can read a command line, so Spark's keys, with their passwords, are not in it. */
  List<String> commandLine(String program, Path stateDir) {
    List<String> command =
        new ArrayList<>(Arrays.asList(program, "shuffle-service", "--supervised", "--verbose"));
    command.add("--state-dir=" + stateDir);
    if (conf.getBoolean("spark.authenticate", false)) {
      command.add("--per-app-secrets");
    }
    // As a JVM's wildcard does, [::] takes both families.
    String wildcard = Files.exists(Paths.get("/proc/net/if_inet6")) ? "[::]" : "0.0.0.0";
    command.add("--listen=" + conf.getTrimmed("spark.flintwire.yarn.bindHost", wildcard));
    String http = conf.getTrimmed("spark.flintwire.yarn.http", "");
    if (!http.isEmpty()) {
      command.add("--http=" + http);
    }
    localDirs().forEach(dir -> command.add("--root=" + dir));
    return command;
  }

  Map<String, String> sparkKeys() throws IOException {
    Map<String, String> keys = new TreeMap<>();
    // On YARN, Spark's service merges only when it is told to.
    keys.put(MERGER_KEY, NO_MERGER);
    for (Map.Entry<String, String> entry : conf) {
      if (entry.getKey().startsWith("spark.")) {
        // Unlike the entry's value, this has its ${...} expanded.
        keys.put(entry.getKey(), conf.getTrimmed(entry.getKey()));
      }
    }
    for (String password : PASSWORDS) {
      for (String key : Arrays.asList("spark.ssl.rpc." + password, "spark.ssl." + password)) {
        char[] stored = keys.containsKey(key) ? null : conf.getPasswordFromCredentialProviders(key);
        if (stored != null) {
          keys.put(key, new String(stored));
        }
      }
    }
    return keys;
  }

  /** The directories that the NodeManager gives an application's containers. */
  List<String> applicationDirs(String user, String appId) {
    return localDirs().stream()
        .map(dir -> dir.resolve(Paths.get("usercache", user, "appcache", appId)).toString())
        .collect(Collectors.toList());
  }

  /** The same for an application of an unknown user. Empty if YARN has deleted them. */
  List<String> existingApplicationDirs(String appId) {
    for (Path dir : localDirs()) {
      File[] users = dir.resolve("usercache").toFile().listFiles();
      for (File user : users == null ? new File[0] : users) {
        if (new File(user, "appcache/" + appId).isDirectory()) {
          return applicationDirs(user.getName(), appId);
        }
      }
    }
    return Collections.emptyList();
  }

  List<Path> localDirs() {
    return Arrays.stream(conf.getTrimmedStrings(YarnConfiguration.NM_LOCAL_DIRS))
        .filter(dir -> !dir.isEmpty())
        .map(Settings::localPath)
        .collect(Collectors.toList());
  }

  /** Takes a path or a file: URI. */
  static Path localPath(String dir) {
    return Paths.get(new org.apache.hadoop.fs.Path(dir).toUri().getPath()).toAbsolutePath();
  }
}
