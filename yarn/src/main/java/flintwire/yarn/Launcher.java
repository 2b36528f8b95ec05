package flintwire.yarn;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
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

  private Path temporaryStateDir;

  Launcher(Settings settings, Path recoveryDir, Commands commands, Metrics metrics) {
    this.settings = settings;
    this.recoveryDir = recoveryDir;
    this.commands = commands;
    this.metrics = metrics;
  }

  /** Runs a child until it exits, and returns why it did. An interrupt ends it. */
  String runChild(Runnable onListening) throws IOException, InterruptedException {
    Takeover takeover = recoveryDir == null ? null : new Takeover(settings, recoveryDir);
    List<String> commandLine =
        settings.commandLine(Program.find(settings, recoveryDir), stateDir());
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
    try {
      return new Child(commandLine, metrics).run(greeting, commands, onAnswer);
    } finally {
      metrics.noteExit();
    }
  }

  /** Call this once the last child has exited. */
  void cleanUp() throws InterruptedException {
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
