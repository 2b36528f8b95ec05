package flintwire.yarn;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.File;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.function.Supplier;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileUtil;
import org.apache.hadoop.yarn.server.api.ApplicationInitializationContext;
import org.apache.hadoop.yarn.server.api.ApplicationTerminationContext;
import org.apache.hadoop.yarn.server.api.AuxiliaryService;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Takes the place of Spark's {@code YarnShuffleService}. It runs {@code flintwire shuffle-service}
 * as a child of the NodeManager, and tells it of applications. No block passes through the JVM.
 */
public final class FlintwireShuffleService extends AuxiliaryService {
  private static final Logger LOG = LoggerFactory.getLogger(FlintwireShuffleService.class);

  /** Longer than the child of a NodeManager that was just killed can keep the store locked. */
  private static final long START_TIMEOUT_MILLIS = TimeUnit.SECONDS.toMillis(20);

  private final Commands commands = new Commands();
  private volatile Settings settings;
  private volatile Supervisor supervisor;
  /** Null if the NodeManager has recovery on. */
  private volatile File temporaryStateDir;

  public FlintwireShuffleService() {
    super("spark_shuffle");
  }

  @Override
  protected void serviceInit(Configuration conf) throws Exception {
    super.serviceInit(conf);
    settings = new Settings(conf);
    try {
      startChild();
    } catch (IOException | IllegalArgumentException e) {
      if (settings.stopOnFailure()) {
        throw e;
      }
      LOG.error("The shuffle service has not started; the NodeManager goes on without it", e);
      noteFailure(e);
    }
  }

  private void startChild() throws IOException, InterruptedException {
    File stateDir;
    if (getRecoveryPath() == null) {
      // As in Spark's service, registrations then last as long as the NodeManager does. Secrets
      // are kept out of it.
      temporaryStateDir = Files.createTempDirectory("flintwire-").toFile();
      stateDir = temporaryStateDir;
    } else {
      stateDir = new File(getRecoveryPath().toUri().getPath(), "flintwire");
    }
    Map<String, String> keys = settings.sparkKeys();
    Supplier<String> greeting = () -> commands.greeting(keys, temporaryStateDir != null);
    supervisor = new Supervisor(settings.commandLine(stateDir), greeting, commands);
    supervisor.start(START_TIMEOUT_MILLIS);
  }

  @Override
  public void initializeApplication(ApplicationInitializationContext context) {
    String appId = context.getApplicationId().toString();
    ByteBuffer data = context.getApplicationDataForService();
    commands.add(
        appId,
        data == null ? "" : UTF_8.decode(data.duplicate()).toString(),
        settings.applicationDirs(context.getUser(), appId));
  }

  @Override
  public void stopApplication(ApplicationTerminationContext context) {
    commands.remove(context.getApplicationId().toString());
  }

  /** With null, the NodeManager would refuse every container that names this service. */
  @Override
  public ByteBuffer getMetaData() {
    return ByteBuffer.allocate(0);
  }

  @Override
  protected void serviceStop() throws Exception {
    if (supervisor != null) {
      supervisor.stop();
    }
    // A child deletes it too, but none may have been running.
    if (temporaryStateDir != null) {
      FileUtil.fullyDelete(temporaryStateDir);
    }
    super.serviceStop();
  }
}
