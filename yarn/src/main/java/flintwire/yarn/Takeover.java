package flintwire.yarn;

import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** What Spark's own service has left in the recovery directory since this one last ran. */
final class Takeover {
  private static final Logger LOG = LoggerFactory.getLogger(Takeover.class);

  private static final Pattern APP_ID = Pattern.compile("\"appId\":\"(\\w+)\"");

  private final Settings settings;
  private final List<SparkStore> stores = new ArrayList<>();
  private final List<SparkStore> unusedWayBack = new ArrayList<>();
  private final Map<String, String> rows = new TreeMap<>();
  /** Null unless the store of executors has been read. */
  private Long executorsWrittenAt;
  /** The same, but null unless every store has been read. */
  private final Long completeAt;

  Takeover(Settings settings, Path recoveryDir) throws IOException {
    this.settings = settings;
    List<SparkStore> unseen = new ArrayList<>();
    for (SparkStore store : SparkStore.allIn(recoveryDir)) {
      if (store.isUnseen()) {
        unseen.add(store);
      } else if (store.isOurs()) {
        unusedWayBack.add(store);
      }
    }
    // An upgrade of Spark can leave the stores of its earlier backend beside the live ones.
    Backend newest =
        unseen.stream()
            .max(Comparator.comparing(SparkStore::changedAt))
            .map(store -> store.backend)
            .orElse(null);
    Backend live =
        settings
            .backend()
            .filter(set -> unseen.stream().anyMatch(store -> store.backend == set))
            .orElse(newest);
    boolean isWhole = true;
    for (SparkStore store : unseen) {
      if (store.backend == live) {
        isWhole &= read(store);
      } else {
        store.markSeen();
      }
    }
    completeAt = isWhole ? executorsWrittenAt : null;
  }

  /** For the child's greeting. It holds secrets. */
  String toJson() {
    if (stores.isEmpty()) {
      return "null";
    }
    return String.format(
        "{\"rows\":%s,\"running\":%s,\"complete_at\":%s}",
        Json.array(
            rows.entrySet(),
            row -> Json.array(Arrays.asList(row.getKey(), row.getValue()), Json::string)),
        Json.object(runningApplications(rows), dirs -> Json.array(dirs, Json::string)),
        completeAt);
  }

  /**
   * Call this once the child has saved the rows. If the stores stayed, they would keep the secrets
   * of applications that end, and Spark's service would bring those back.
   */
  void finish() throws IOException {
    for (SparkStore store : stores) {
      store.markSeen();
      store.delete();
      LOG.info("Took over {}", store.dir);
    }
    for (SparkStore store : unusedWayBack) {
      store.delete();
    }
  }

  /** Those that the rows name and that still have directories, with these. */
  private Map<String, List<String>> runningApplications(Map<String, String> naming) {
    Map<String, List<String>> running = new TreeMap<>();
    for (String key : naming.keySet()) {
      Matcher appId = APP_ID.matcher(key);
      if (appId.find()) {
        running.computeIfAbsent(appId.group(1), settings::existingApplicationDirs);
      }
    }
    running.values().removeIf(List::isEmpty);
    return running;
  }

  private boolean read(SparkStore store) {
    Map<String, String> own;
    try {
      own = store.read();
    } catch (IOException | RuntimeException | LinkageError e) {
      LOG.error(
          "Spark's store {} cannot be read, and is left unchanged; the next start tries again."
              + " {}. Cause: {}",
          store.dir,
          Backend.NEEDS,
          e.toString());
      return false;
    }
    if (store.name.equals(SparkStore.SECRETS)
        && !settings.authenticates()
        && !runningApplications(own).isEmpty()) {
      LOG.error(
          "Spark's store {} has the secrets of running applications, but spark.authenticate is off,"
              + " so their fetches fail. It is left unchanged: turn that on and restart",
          store.dir);
      return false;
    }
    rows.putAll(own);
    stores.add(store);
    if (store.name.equals(SparkStore.EXECUTORS)) {
      executorsWrittenAt = store.changedAt();
    }
    return true;
  }
}
