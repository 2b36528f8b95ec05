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
      - {series: 'flintwire_shuffle_disk_slow{instance="good", disk="/mnt/1"}', values: 0x15 1 1 0 0 0}
      - {series: 'flintwire_shuffle_disk_slow{instance="bad", disk="/mnt/1"}', values: 1x17 0 1 1}
      - {series: 'flintwire_shuffle_disk_free_bytes{instance="good", disk="/mnt/1"}', values: 20x20}
      - {series: 'flintwire_shuffle_disk_free_bytes{instance="bad", disk="/mnt/1"}', values: 5x20}
      - {series: 'flintwire_shuffle_disk_size_bytes{instance="good", disk="/mnt/1"}', values: 100x20}
      - {series: 'flintwire_shuffle_disk_size_bytes{instance="bad", disk="/mnt/1"}', values: 100x20}
      # On both nodes fetches are slow, and "big" has most of the bytes. Only on "bad" does another application fetch.
      - {series: 'flintwire_shuffle_block_bytes_total{instance="good"}', values: 0+90x20}
      - {series: 'flintwire_shuffle_block_bytes_total{instance="bad"}', values: 0+100x20}
      - {series: 'flintwire_shuffle_app_block_bytes_total{instance="good", app_id="big"}', values: 0+90x20}
      - {series: 'flintwire_shuffle_app_block_bytes_total{instance="bad", app_id="big"}', values: 0+90x20}
      - {series: 'flintwire_shuffle_app_block_bytes_total{instance="bad", app_id="small"}', values: 0+10x20}
      - {series: 'flintwire_shuffle_app_blocks_total{instance="good", app_id="big"}', values: 0+9x20}
      - {series: 'flintwire_shuffle_app_blocks_total{instance="good", app_id="small"}', values: 7x20}
      - {series: 'flintwire_shuffle_app_blocks_total{instance="bad", app_id="big"}', values: 0+9x20}
      - {series: 'flintwire_shuffle_app_blocks_total{instance="bad", app_id="small"}', values: 0+1x20}
      - {series: 'flintwire_shuffle_fetch_latency_seconds_bucket{instance="good", le="4"}', values: 0+9x20}
      - {series: 'flintwire_shuffle_fetch_latency_seconds_bucket{instance="good", le="+Inf"}', values: 0+9x20}
      - {series: 'flintwire_shuffle_fetch_latency_seconds_bucket{instance="bad", le="4"}', values: 0+9x20}
      - {series: 'flintwire_shuffle_fetch_latency_seconds_bucket{instance="bad", le="+Inf"}', values: 0+9x20}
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
          - {labels: '{instance="bad"}', value: 13}
