package flintwire.yarn;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import org.apache.hadoop.conf.Configuration;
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
  static final String NAME = "spark_shuffle";

  private static final Logger LOG = LoggerFactory.getLogger(FlintwireShuffleService.class);

  /** Longer than the child of a NodeManager that was just killed can keep the store locked. */
  private static final long START_TIMEOUT_MILLIS = TimeUnit.SECONDS.toMillis(20);

  private final Commands commands = new Commands();
  private final ScheduledExecutorService clock =
      Executors.newSingleThreadScheduledExecutor(task -> Child.daemon("clock", task));
  private volatile Settings settings;
  private volatile Metrics metrics;
  private volatile NodeHealth health;
  private volatile Launcher launcher;
  private volatile Supervisor supervisor;

  public FlintwireShuffleService() {
    super(NAME);
  }

  @Override
  protected void serviceInit(Configuration conf) throws Exception {
    super.serviceInit(conf);
    settings = new Settings(conf);
    try {
      startChild();
    } catch (IOException | RuntimeException e) {
      if (settings.stopOnFailure()) {
        throw e;
      }
      LOG.error("The shuffle service has not started; the NodeManager goes on without it", e);
      noteFailure(e);
    }
  }

  private void startChild() throws IOException, InterruptedException {
    Path recoveryDir =
        getRecoveryPath() == null ? null : Settings.localPath(getRecoveryPath().toString());
    long unhealthyAfter = settings.unhealthyAfterMillis();
    metrics = new Metrics(settings.metricsNamespace());
    health = new NodeHealth();
    launcher = new Launcher(settings, recoveryDir, commands, metrics);
    supervisor = new Supervisor(launcher);
    Runnable tick =
        () -> {
          metrics.tick();
          health.report(unhealthyAfter > 0 ? supervisor.outage(unhealthyAfter) : null);
        };
    clock.scheduleAtFixedRate(tick, Metrics.TICK_SECONDS, Metrics.TICK_SECONDS, TimeUnit.SECONDS);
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
    clock.shutdown();
    if (supervisor != null) {
      commands.awaitAnswers();
      supervisor.stop();
      launcher.cleanUp();
      health.close();
      metrics.close();
    }
    super.serviceStop();
  }
}
