# Alert rules for Prometheus. They expect the services to be scraped as the job "flintwire-shuffle".
groups:
  - name: flintwire-shuffle
    rules:
      - alert: ShuffleServiceDown
        expr: up{job="flintwire-shuffle"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Fetches from this node fail, and executors cannot start on it."

      - alert: ShuffleDiskUnavailable
        expr: flintwire_shuffle_unavailable_roots > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use a shuffle directory. Its /health page names the directory and the cause."

      - alert: ShuffleDiskHung
        expr: flintwire_shuffle_disk_hung > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.disk }} on {{ $labels.instance }} is not answering, so Spark recomputes the blocks there. Repair it, or take it out of Spark's local directories."

      - alert: ShuffleDiskSlow
        expr: avg_over_time(flintwire_shuffle_disk_slow[5m]) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.disk }} on {{ $labels.instance }} takes over 200 ms for a read or a write. `flintwire top` shows whether an application floods it; if none does, check the disk."

      - alert: ShuffleDiskNearlyFull
        expr: flintwire_shuffle_disk_free_bytes / flintwire_shuffle_disk_size_bytes < 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.disk }} on {{ $labels.instance }} has {{ $value | humanizePercentage }} free. `flintwire shuffle-apps list --disk-use` shows which application has the space."

      # An application that has a node to itself, or that slows nobody down, may take all of it.
      - alert: ShuffleApplicationTakesNode
        expr: |
          rate(flintwire_shuffle_app_block_bytes_total[5m])
            / ignoring (app_id) group_left rate(flintwire_shuffle_block_bytes_total[5m]) > 0.8
          and ignoring (app_id) count without (app_id) (rate(flintwire_shuffle_app_blocks_total[5m]) > 0) > 1
          and ignoring (app_id) histogram_quantile(0.9, rate(flintwire_shuffle_fetch_latency_seconds_bucket[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.app_id }} takes {{ $value | humanizePercentage }} of what {{ $labels.instance }} serves, while fetches take over a second and others are fetching. `flintwire shuffle-apps throttle` slows it down."

      - alert: ShuffleStoreNotWritable
        expr: flintwire_shuffle_store_writable == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write its state directory. Free some space before a restart, which would forget new executors."

      - alert: ShuffleStoreSetAside
        expr: flintwire_shuffle_stores_set_aside > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} found its store damaged and started without it. Check the disk, then delete the file that /health names."

      - alert: ShuffleRegistryNearlyFull
        expr: flintwire_shuffle_registry_bytes / flintwire_shuffle_registry_limit_bytes > 0.4
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} may soon refuse executors, since one application gets at most half of the registry. Remove applications that have ended, or raise spark.flintwire.shuffle.maxRegistrySize."

      - alert: ShuffleRequestsFailing
        expr: rate(flintwire_shuffle_failures_total[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps failing requests, so Spark recomputes stages. `flintwire status` gives the causes for each application."

      - alert: ShuffleServiceOverloaded
        expr: rate(flintwire_shuffle_overloads_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps closing connections for lack of memory or descriptors. Its log names the limit."

      # By default an executor gives up on an attempt to register after five seconds.
      - alert: ShuffleRegistrationSlow
        expr: histogram_quantile(0.99, rate(flintwire_shuffle_register_latency_seconds_bucket[10m])) > 2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} takes seconds to register executors. Move its state directory to a less busy disk."

      - alert: ShuffleMergeWritesFailing
        expr: rate(flintwire_shuffle_merge_io_errors_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write merged files, so reducers fetch the original blocks. Look for a full or failing disk."
