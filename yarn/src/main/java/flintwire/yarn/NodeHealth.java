package flintwire.yarn;

import java.io.IOException;
import org.apache.hadoop.service.AbstractService;
import org.apache.hadoop.service.Service;
import org.apache.hadoop.service.ServiceStateChangeListener;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Makes the node unhealthy, and healthy again.
 *
 * <p>Hadoop gives an auxiliary service no way to do that. But any service in the JVM can be seen
 * starting, the NodeManager's health checker too. Its package depends on the release of Hadoop, so
 * its public methods are called by name.
 */
final class NodeHealth implements ServiceStateChangeListener, AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(NodeHealth.class);

  private static final String REPORT = "The shuffle service is down: ";

  private volatile Service checker;
  private boolean hasReported;

  NodeHealth() {
    AbstractService.registerGlobalListener(this);
  }

  @Override
  public void stateChanged(Service service) {
    if (service.getClass().getSimpleName().equals("NodeHealthCheckerService")) {
      checker = service;
    }
  }

  /** Reports why the service is down, or with null that it is not. */
  void report(String outage) {
    if (checker == null || hasReported == (outage != null)) {
      return;
    }
    try {
      // The checker holds one exception, and another part of the NodeManager may have set it.
      Class<?> type = checker.getClass();
      Object report = type.getMethod("getHealthReport").invoke(checker);
      boolean isOurs = String.valueOf(report).contains(REPORT);
      boolean isHealthy = (Boolean) type.getMethod("isHealthy").invoke(checker);
      if (isOurs || isHealthy) {
        Exception cause = outage == null ? null : new IOException(REPORT + outage);
        type.getMethod("reportException", Exception.class).invoke(checker, cause);
        LOG.warn("The node is now reported as {}", outage == null ? "healthy" : "unhealthy");
      }
      hasReported = outage != null && (isOurs || isHealthy);
    } catch (ReflectiveOperationException e) {
      LOG.error("This NodeManager cannot be told that its shuffle service is down", e);
      checker = null;
    }
  }

  @Override
  public void close() {
    AbstractService.unregisterGlobalListener(this);
  }
}
