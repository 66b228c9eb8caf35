# Alert rules for vramscope. docs/monitoring.md describes them.
groups:
  - name: vramscope
    rules:
      - alert: VramscopeLeak
        expr: vramscope_leak_bytes_per_second > 0 and vramscope_time_to_oom_seconds < 7 * 86400
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.job_name }}, rank {{ $labels.rank }}, grows by {{ $value | humanize1024 }}B a second,
            and runs out of GPU memory within a week. `vramscope leaks` says where.

      - alert: VramscopeNearOOM
        expr: >-
          (vramscope_room_bytes / vramscope_capacity_bytes < 0.03 or vramscope_time_to_oom_seconds < 3600)
          and vramscope_connected == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.job_name }}, rank {{ $labels.rank }}, has under 3% of its GPU left, or fills it within an hour.

      # A process may die of its first failure before it is first scraped, and its counter then never rises.
      - alert: VramscopeOOM
        expr: >-
          increase(vramscope_ooms_total[10m]) > 0
          or (vramscope_ooms_total > 0 unless last_over_time(vramscope_ooms_total[1h] offset 10m))
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.job_name }}, rank {{ $labels.rank }}, ran out of GPU memory. `vramscope ooms` says why.

      - alert: VramscopeDroppedEvents
        expr: >-
          increase(vramscope_dropped_events_total[10m]) > 0
          or (vramscope_dropped_events_total > 0 unless last_over_time(vramscope_dropped_events_total[1h] offset 10m))
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.job_name }}, rank {{ $labels.rank }}, dropped events, so its history has gaps.

      - alert: VramscopeSilentProcess
        expr: vramscope_silent_seconds > 120
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.job_name }}, rank {{ $labels.rank }}, on {{ $labels.host }} has not been heard from, and has
            not said that it ended.

      - alert: VramscopeStoreFailing
        expr: vramscope_aggregator_store_failing == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The aggregator at {{ $labels.instance }} cannot store what jobs send. Its log says why.
