package flintwire.yarn;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import org.apache.hadoop.fs.FileUtil;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Starts each child. All that a child needs is found anew for it, so whatever was missing for one
 * attempt can be there for the next.
 */
final class Launcher {
  private static final Logger LOG = LoggerFactory.getLogger(Launcher.class);

  private final Settings settings;
  private final Commands commands;
  private final Metrics metrics;
  /** Null if the NodeManager has recovery off. */
  private final Path recoveryDir;

  /** Children that have handed over, and may still have connections. */
  private final List<Child> replaced = new ArrayList<>();

  private Path temporaryStateDir;

  Launcher(Settings settings, Path recoveryDir, Commands commands, Metrics metrics) {
    this.settings = settings;
    this.recoveryDir = recoveryDir;
    this.commands = commands;
    this.metrics = metrics;
  }

  /**
   * Runs a child, and the successors of any upgrades, until the latest exits. Returns why it did.
   * An interrupt ends it.
   */
  String runChild(Runnable onListening) throws IOException, InterruptedException {
    Child child = start(false, onListening);
    try {
      while (true) {
        child.reportTo(metrics);
        String failure = child.awaitUpgradeRequest();
        if (failure != null) {
          return failure;
        }
        Child successor = child.replace(() -> start(true, onListening));
        if (successor != null) {
          child.reportTo(null);
          metrics.noteExit();
          replaced.add(child);
          child = successor;
          replaced.stream().filter(old -> !old.isAlive()).forEach(Child::askToStop);
          replaced.removeIf(old -> !old.isAlive());
        }
      }
    } finally {
      child.awaitStop();
      metrics.noteExit();
    }
  }

  private Child start(boolean isUpgrade, Runnable onListening) throws IOException {
    Takeover takeover =
        recoveryDir == null || isUpgrade ? null : new Takeover(settings, recoveryDir);
    List<String> commandLine =
        settings.commandLine(Program.find(settings, recoveryDir), stateDir());
    if (isUpgrade) {
      commandLine.add("--upgrade");
    }
    String greeting =
        String.format(
            "{\"conf\":%s,\"temporary_state\":%s,\"running\":%s,\"spark_stores\":%s}",
            Json.object(settings.sparkKeys(), Json::string),
            recoveryDir == null,
            commands.runningApplications(),
            takeover == null ? "null" : takeover.toJson());
    Consumer<Boolean> onAnswer =
        hasSaved -> {
          if (hasSaved && takeover != null) {
            finish(takeover);
          }
          onListening.run();
        };
    LOG.info("Starting {}", commandLine);
    return new Child(commandLine, greeting, commands, onAnswer);
  }

  /** Call this once the last child has exited. */
  void cleanUp() throws InterruptedException {
    replaced.forEach(Child::askToStop);
    for (Child child : replaced) {
      child.awaitStop();
    }
    if (temporaryStateDir != null) {
      // A child deletes it too, but none may have been running.
      FileUtil.fullyDelete(temporaryStateDir.toFile());
    } else if (recoveryDir != null) {
      try {
        LOG.info("{}", GoBack.writeStores(settings, recoveryDir));
      } catch (IOException | RuntimeException e) {
        LOG.warn("Going back to Spark's shuffle service now would lose state: {}", e.toString());
      }
    }
  }

  private static void finish(Takeover takeover) {
    try {
      takeover.finish();
    } catch (IOException e) {
      LOG.warn("Spark's stores have been taken over, but could not be deleted", e);
    }
  }

  private Path stateDir() throws IOException {
    if (recoveryDir != null) {
      return SparkStore.stateDir(recoveryDir);
    }
    // As in Spark's service, registrations then last as long as the NodeManager does. Secrets are
    // kept out of it.
    if (temporaryStateDir == null || !Files.isDirectory(temporaryStateDir)) {
      temporaryStateDir = Files.createTempDirectory("flintwire-state-");
    }
    return temporaryStateDir;
  }
}
