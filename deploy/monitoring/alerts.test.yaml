# For `promtool test rules`: every alert fires for the node "bad", and none for the node "good".
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="flintwire-shuffle", instance="good"}', values: 1x20}
      - {series: 'up{job="flintwire-shuffle", instance="bad"}', values: 0x20}
      - {series: 'flintwire_shuffle_unavailable_roots{instance="good"}', values: 0x20}
      - {series: 'flintwire_shuffle_unavailable_roots{instance="bad"}', values: 1x20}
      - {series: 'flintwire_shuffle_disk_hung{instance="good", disk="/mnt/1"}', values: 0x19 1}
      - {series: 'flintwire_shuffle_disk_hung{instance="bad", disk="/mnt/1"}', values: 1x20}
      - {series: 'flintwire_shuffle_store_writable{instance="good"}', values: 1x18 0 0}
      - {series: 'flintwire_shuffle_store_writable{instance="bad"}', values: 0x20}
      - {series: 'flintwire_shuffle_stores_set_aside{instance="good"}', values: 0x20}
      - {series: 'flintwire_shuffle_stores_set_aside{instance="bad"}', values: 1x20}
      - {series: 'flintwire_shuffle_registry_bytes{instance="good"}', values: 10x20}
      - {series: 'flintwire_shuffle_registry_bytes{instance="bad"}', values: 45x20}
      - {series: 'flintwire_shuffle_registry_limit_bytes{instance="good"}', values: 100x20}
      - {series: 'flintwire_shuffle_registry_limit_bytes{instance="bad"}', values: 100x20}
      - {series: 'flintwire_shuffle_failures_total{instance="good"}', values: 0+1x20}
      - {series: 'flintwire_shuffle_failures_total{instance="bad"}', values: 0+60x20}
      - {series: 'flintwire_shuffle_overloads_total{instance="good"}', values: 0x17 5 5 5}
      - {series: 'flintwire_shuffle_overloads_total{instance="bad"}', values: 0+1x20}
      - {series: 'flintwire_shuffle_register_latency_seconds_bucket{instance="good", le="1"}', values: 0+9x20}
      - {series: 'flintwire_shuffle_register_latency_seconds_bucket{instance="good", le="+Inf"}', values: 0+9x20}
      - {series: 'flintwire_shuffle_register_latency_seconds_bucket{instance="bad", le="1"}', values: 0+1x20}
      - {series: 'flintwire_shuffle_register_latency_seconds_bucket{instance="bad", le="4"}', values: 0+9x20}
      - {series: 'flintwire_shuffle_register_latency_seconds_bucket{instance="bad", le="+Inf"}', values: 0+9x20}
      - {series: 'flintwire_shuffle_merge_io_errors_total{instance="good"}', values: 3x20}
      - {series: 'flintwire_shuffle_merge_io_errors_total{instance="bad"}', values: 0+1x20}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{instance="bad"}', value: 10}
