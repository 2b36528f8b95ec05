package flintwire.yarn;

import java.util.Map;
import java.util.NavigableMap;
import java.util.TreeMap;
import org.apache.hadoop.metrics2.MetricsRecordBuilder;

/**
 * Recent times in milliseconds, in the attributes that Spark gives its timers. They are estimated
 * from a histogram. As in Spark, old times fade over about five minutes.
 */
final class Latencies {
  private static final int[] PERCENTILES = {1, 5, 25, 50, 75, 95, 98, 99};
  private static final double FADING = Math.exp(-0.015 * Metrics.TICK_SECONDS);

  /** For each bucket's upper bound, the weight of all times up to it. */
  private final NavigableMap<Double, Double> weights = new TreeMap<>();

  private double sum;

  void add(double upperBound, double count) {
    weights.merge(upperBound, count, Double::sum);
  }

  void addSum(double millis) {
    sum += millis;
  }

  void tick() {
    weights.replaceAll((bound, weight) -> weight * FADING);
    sum *= FADING;
  }

  void addTo(MetricsRecordBuilder record, String name) {
    double mean = total() == 0 ? 0 : sum / total();
    double variance = 0;
    for (int percent = 0; percent < 100; percent++) {
      variance += Math.pow(quantile((percent + 0.5) / 100) - mean, 2) / 100;
    }
    Metrics.gauge(record, name + "_mean", mean);
    Metrics.gauge(record, name + "_stdDev", Math.sqrt(variance));
    Metrics.gauge(record, name + "_min", quantile(0.0001));
    Metrics.gauge(record, name + "_max", quantile(0.9999));
    Metrics.gauge(record, name + "_999thPercentile", quantile(0.999));
    for (int percent : PERCENTILES) {
      String ordinal = percent + (percent == 1 ? "st" : "th");
      Metrics.gauge(record, name + "_" + ordinal + "Percentile", quantile(percent / 100.0));
    }
  }

  private double total() {
    return weights.isEmpty() ? 0 : weights.lastEntry().getValue();
  }

  private double quantile(double quantile) {
    double wanted = quantile * total();
    double lower = 0;
    double below = 0;
    for (Map.Entry<Double, Double> bucket : weights.entrySet()) {
      if (bucket.getValue() > wanted && !bucket.getKey().isInfinite()) {
        return lower + (bucket.getKey() - lower) * (wanted - below) / (bucket.getValue() - below);
      } else if (bucket.getValue() > wanted) {
        return lower;
      }
      lower = bucket.getKey();
      below = bucket.getValue();
    }
    return 0;
  }
}
