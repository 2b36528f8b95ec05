package flintwire.yarn;

import java.util.HashMap;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.hadoop.metrics2.MetricsCollector;
import org.apache.hadoop.metrics2.MetricsRecordBuilder;
import org.apache.hadoop.metrics2.MetricsSource;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;
import org.apache.hadoop.metrics2.lib.Interns;

/**
 * The child's metrics in the NodeManager's metrics system and JMX, under Spark's names. Counts go
 * on across a restart of the child.
 */
final class Metrics implements AutoCloseable {
  static final int TICK_SECONDS = 5;

  private static final String MERGE_SOURCE = "PushBasedShuffleMergeManager";

  /** Spark's names, each with the child's. */
  private static final String[][] TIMERS = {
    {"openBlockRequestLatencyMillis", "open_latency_seconds"},
    {"registerExecutorRequestLatencyMillis", "register_latency_seconds"},
    {"fetchMergedBlocksMetaLatencyMillis", "merge_meta_latency_seconds"},
    {"finalizeShuffleMergeLatencyMillis", "merge_finalize_latency_seconds"},
  };

  private static final String[][] METERS = {
    {"blockTransferRate", "blocks_total"},
    {"blockTransferMessageRate", "chunks_total"},
    {"blockTransferRateBytes", "block_bytes_total"},
  };
  private static final String[][] MERGE_METERS = {
    {"blockAppendCollisions", "merge_collisions_total"},
    {"lateBlockPushes", "merge_late_pushes_total"},
    {"staleBlockPushes", "merge_stale_pushes_total"},
    {"blockBytesWritten", "merge_written_bytes_total"},
    {"ignoredBlockBytes", "merge_ignored_bytes_total"},
    {"deferredBlocks", "merge_deferred_pushes_total"},
  };

  private static final Pattern BUCKET = Pattern.compile("(\\w+)_bucket\\{le=\"(.+)\"}");

  private final String namespace;
  private final Map<String, Meter> meters = new HashMap<>();
  private final Map<String, Latencies> latencies = new HashMap<>();
  /** What the running child reported last. Empty while none is running. */
  private final Map<String, Double> samples = new HashMap<>();

  private long connectionErrors;

  Metrics(String namespace) {
    this.namespace = namespace;
    MetricsSource service = (collector, all) -> collectService(collector);
    MetricsSource merging = (collector, all) -> collectMerging(collector);
    DefaultMetricsSystem.instance().register(namespace, "The shuffle service", service);
    DefaultMetricsSystem.instance().register(MERGE_SOURCE, "Push-based shuffle", merging);
  }

  /** Takes a report of the child: {@code NAME=VALUE}, separated by spaces. */
  synchronized void update(String report) {
    for (String sample : report.split(" ")) {
      int equals = sample.lastIndexOf('=');
      String name = sample.substring(0, equals);
      double value = Double.parseDouble(sample.substring(equals + 1));
      double growth = value - latest(name);
      samples.put(name, value);
      Matcher bucket = BUCKET.matcher(name);
      if (bucket.matches()) {
        double seconds = Double.parseDouble(bucket.group(2).replace("+Inf", "Infinity"));
        latencies(bucket.group(1)).add(1000 * seconds, growth);
      } else if (name.endsWith("_sum")) {
        latencies(name.substring(0, name.lastIndexOf('_'))).addSum(1000 * growth);
      } else if (name.equals("connection_errors_total")) {
        connectionErrors += (long) growth;
      } else if (name.endsWith("_total") || name.endsWith("_count")) {
        meter(name).add((long) growth);
      }
    }
  }

  synchronized void noteExit() {
    samples.clear();
  }

  synchronized void tick() {
    meters.values().forEach(Meter::tick);
    latencies.values().forEach(Latencies::tick);
  }

  @Override
  public void close() {
    DefaultMetricsSystem.instance().unregisterSource(namespace);
    DefaultMetricsSystem.instance().unregisterSource(MERGE_SOURCE);
  }

  static void gauge(MetricsRecordBuilder record, String name, double value) {
    record.addGauge(Interns.info(name, name), value);
  }

  private static void gauge(MetricsRecordBuilder record, String name, long value) {
    record.addGauge(Interns.info(name, name), value);
  }

  private synchronized void collectService(MetricsCollector collector) {
    MetricsRecordBuilder record = collector.addRecord(namespace);
    for (String[] names : TIMERS) {
      meter(names[1] + "_count").addTo(record, names[0]);
      latencies(names[1]).addTo(record, names[0]);
    }
    for (String[] names : METERS) {
      meter(names[1]).addTo(record, names[0]);
    }
    double bytes = meter("block_bytes_total").oneMinuteRate();
    double chunks = meter("chunks_total").oneMinuteRate();
    gauge(record, "blockTransferAvgSize_1min", chunks == 0 ? 0 : bytes / chunks);
    gauge(record, "registeredExecutorsSize", (long) latest("registered_executors"));
    gauge(record, "numActiveConnections", (long) latest("active_connections"));
    gauge(record, "numRegisteredConnections", (long) latest("active_connections"));
    gauge(record, "numCaughtExceptions", connectionErrors);
    // Spark's gauges for Netty's buffers. The child takes none of the JVM's memory.
    gauge(record, "shuffle-server.usedHeapMemory", 0L);
    gauge(record, "shuffle-server.usedDirectMemory", 0L);
    gauge(record, "flintwireUp", samples.isEmpty() ? 0L : 1L);
  }

  private synchronized void collectMerging(MetricsCollector collector) {
    MetricsRecordBuilder record = collector.addRecord("mergeManagerMetrics");
    for (String[] names : MERGE_METERS) {
      meter(names[1]).addTo(record, names[0]);
    }
    gauge(record, "deferredBlockBytes", (long) latest("merge_buffered_bytes"));
  }

  private double latest(String name) {
    return samples.getOrDefault(name, 0.0);
  }

  private Meter meter(String name) {
    return meters.computeIfAbsent(name, unused -> new Meter());
  }

  private Latencies latencies(String name) {
    return latencies.computeIfAbsent(name, unused -> new Latencies());
  }
}
