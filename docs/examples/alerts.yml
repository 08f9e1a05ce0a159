# Prometheus alerting rules for the metrics in TETHER_METRICS_FILE.
groups:
  - name: condor-tether
    rules:
      - alert: TetherDaemonSilent
        expr: time() - condor_tether_updated_seconds > 120
        annotations:
          summary: "The daemon on {{ $labels.instance }} is dead or hung, so jobs there can leak."
      - alert: TetherUnhealthy
        expr: condor_tether_healthy == 0
        for: 5m
        annotations:
          summary: "Run condor-tether doctor on {{ $labels.instance }}."
      - alert: TetherSlotWithheld
        expr: condor_tether_withheld_slots > 0
        for: 10m
        annotations:
          summary: "A process on {{ $labels.instance }} cannot be killed, and keeps a slot from matching."
      - alert: TetherSuspects
        expr: condor_tether_suspects > 0
        for: 1h
        annotations:
          summary: "{{ $labels.instance }} has logins that may be a job's. condor-tether ps lists them."
      - alert: TetherGhostSlots
        expr: condor_tether_ghosts > 0
        for: 15m
        annotations:
          summary: "A slot on {{ $labels.instance }} is Busy with nothing."
