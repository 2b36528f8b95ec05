package flintwire.yarn;

import org.apache.hadoop.metrics2.MetricsRecordBuilder;
import org.apache.hadoop.metrics2.lib.Interns;

/** A count with moving averages of its rate, in the attributes that Spark gives its meters. */
final class Meter {
  private static final int[] MINUTES = {1, 5, 15};

  private final double[] rates = new double[MINUTES.length];
  private long count;
  private long uncounted;
  private long ticks;

  void add(long amount) {
    count += amount;
    uncounted += amount;
  }

  void tick() {
    double latest = (double) uncounted / Metrics.TICK_SECONDS;
    for (int i = 0; i < rates.length; i++) {
      double weight = 1 - Math.exp(-Metrics.TICK_SECONDS / (60.0 * MINUTES[i]));
      rates[i] += weight * (latest - rates[i]);
    }
    uncounted = 0;
    ticks++;
  }

  double oneMinuteRate() {
    return rates[0];
  }

  void addTo(MetricsRecordBuilder record, String name) {
    record.addCounter(Interns.info(name + "_count", "Count of " + name), count);
    for (int i = 0; i < rates.length; i++) {
      Metrics.gauge(record, name + "_rate" + MINUTES[i], rates[i]);
    }
    Metrics.gauge(record, name + "_rateMean", count / Math.max(1.0, ticks * Metrics.TICK_SECONDS));
  }
}
