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
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** What the NodeManager's configuration means for the child. */
final class Settings {
  private static final Logger LOG = LoggerFactory.getLogger(Settings.class);

  private static final String UNHEALTHY_AFTER = "2m";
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
    return Boolean.parseBoolean(get("spark.yarn.shuffle.stopOnFailure", "false"));
  }

  boolean authenticates() {
    return Boolean.parseBoolean(get("spark.authenticate", "false"));
  }

  /** Empty if none is set. */
  String program() {
    return get("spark.flintwire.yarn.program", "");
  }

  String metricsNamespace() {
    return get("spark.yarn.shuffle.service.metrics.namespace", "sparkShuffleService");
  }

  /** Zero means never. A bad value is only logged, so that failures are still reported. */
  long unhealthyAfterMillis() {
    String key = "spark.flintwire.yarn.unhealthyAfter";
    String time = get(key, UNHEALTHY_AFTER).toLowerCase(Locale.ROOT).replaceAll("min$", "m");
    if (!time.matches("0|\\d{1,9}(ms|s|m|h|d)")) {
      LOG.error("{} must be 0, or a time with its unit. Using {}", key, UNHEALTHY_AFTER);
      time = UNHEALTHY_AFTER;
    }
    return conf.getTimeDurationHelper(key, time, TimeUnit.MILLISECONDS);
  }

  /** The engine of Spark's stores, if it is set. */
  Optional<Backend> backend() {
    String name = get("spark.shuffle.service.db.backend", "");
    return Arrays.stream(Backend.values()).filter(it -> it.name().equalsIgnoreCase(name)).findAny();
  }

  /** Other users can read a command line, so Spark's keys, with their passwords, are not in it. */
  List<String> commandLine(String program, Path stateDir) {
    List<String> command =
        new ArrayList<>(Arrays.asList(program, "shuffle-service", "--supervised", "--verbose"));
    command.add("--state-dir=" + stateDir);
    if (authenticates()) {
      command.add("--per-app-secrets");
    }
    // As a JVM's wildcard does, [::] takes both families.
    String wildcard = Files.exists(Paths.get("/proc/net/if_inet6")) ? "[::]" : "0.0.0.0";
    command.add("--listen=" + get("spark.flintwire.yarn.bindHost", wildcard));
    String http = get("spark.flintwire.yarn.http", "");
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
      if (entry.getKey().toLowerCase(Locale.ROOT).startsWith("spark.")) {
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

  /** Ignores the key's letter case, as the child does. */
  private String get(String key, String fallback) {
    for (Map.Entry<String, String> entry : conf) {
      if (entry.getKey().equalsIgnoreCase(key)) {
        return conf.getTrimmed(key, conf.getTrimmed(entry.getKey()));
      }
    }
    return fallback;
  }

  /** Takes a path or a file: URI. */
  static Path localPath(String dir) {
    return Paths.get(new org.apache.hadoop.fs.Path(dir).toUri().getPath()).toAbsolutePath();
  }
}
