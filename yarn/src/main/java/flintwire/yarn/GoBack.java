package flintwire.yarn;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.TimeUnit;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.yarn.conf.YarnConfiguration;

/**
 * Writes what the service knows to Spark's recovery stores, so that Spark's own service can go on
 * from there. The plug-in does this whenever it stops; the command is for a NodeManager that was
 * killed.
 */
public final class GoBack {
  /** The NodeManager gives all its services 30 seconds to stop. */
  private static final long TIMEOUT_SECONDS = 15;

  private GoBack() {}

  /** Takes the service's name in {@code yarn.nodemanager.aux-services}, if that is not Spark's. */
  public static void main(String[] args) throws InterruptedException {
    Configuration conf = new YarnConfiguration();
    String name = args.length > 0 ? args[0] : FlintwireShuffleService.NAME;
    Path recoveryDir =
        Settings.localPath(conf.getTrimmed(YarnConfiguration.NM_RECOVERY_DIR))
            .resolve(Paths.get("nm-aux-services", name));
    try {
      if (!Files.getAttribute(recoveryDir, "unix:uid").equals(Program.thisUser())) {
        // The NodeManager could not open another user's stores.
        throw new IOException("run this as " + Files.getOwner(recoveryDir));
      }
      System.out.println(writeStores(new Settings(conf), recoveryDir));
    } catch (IOException | IllegalArgumentException e) {
      System.err.println("Cannot write Spark's stores: " + e);
      System.exit(1);
    }
  }

  /** Returns a sentence that says what was written. */
  static String writeStores(Settings settings, Path recoveryDir)
      throws IOException, InterruptedException {
    Path stateDir = SparkStore.stateDir(recoveryDir);
    if (!Files.exists(stateDir.resolve("executors.redb"))) {
      throw new IOException("there is no store in " + stateDir);
    }
    Map<String, String> rows = rows(Program.find(settings, recoveryDir), stateDir);
    Set<Backend> written = new LinkedHashSet<>();
    Set<Backend> missing = new LinkedHashSet<>();
    List<Path> kept = new ArrayList<>();
    for (SparkStore store : SparkStore.allIn(recoveryDir)) {
      if (store.isUnseen()) {
        kept.add(store.dir);
      } else if (settings.backend().orElse(store.backend) != store.backend) {
        store.delete();
      } else {
        // Without the setting, the backend depends on Spark's version, so both are written.
        try {
          store.write(rows);
          written.add(store.backend);
        } catch (LinkageError e) {
          store.delete();
          missing.add(store.backend);
        }
      }
    }
    written.removeAll(missing);
    String lacks = missing + " cannot be loaded: " + Backend.NEEDS;
    if (!kept.isEmpty()) {
      throw new IOException(kept + " has not been taken over, and is left unchanged");
    } else if (written.isEmpty()) {
      throw new IOException(lacks);
    }
    String done = "Wrote " + rows.size() + " rows for Spark's shuffle service, in " + written;
    return missing.isEmpty() ? done : done + ". " + lacks;
  }

  private static Map<String, String> rows(String program, Path stateDir)
      throws IOException, InterruptedException {
    Process process =
        new ProcessBuilder(program, "shuffle-apps", "spark-rows", "--state-dir=" + stateDir)
            .redirectError(ProcessBuilder.Redirect.INHERIT)
            .start();
    Child.daemon("timeout", () -> killIfLate(process)).start();
    Map<String, String> rows = new TreeMap<>();
    try (BufferedReader lines =
        new BufferedReader(new InputStreamReader(process.getInputStream(), UTF_8))) {
      for (String line = lines.readLine(); line != null; line = lines.readLine()) {
        int tab = line.indexOf('\t');
        rows.put(line.substring(0, Math.max(tab, 0)), line.substring(tab + 1));
      }
    }
    if (process.waitFor() != 0) {
      throw new IOException(program + " exited with status " + process.exitValue());
    }
    return rows;
  }

  private static void killIfLate(Process process) {
    try {
      if (!process.waitFor(TIMEOUT_SECONDS, TimeUnit.SECONDS)) {
        process.destroyForcibly();
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }
}
