# promtool test rules deploy/prometheus/rules_test.yml
rule_files: [rules.yml]

tests:
  - name: an incident alerts with its cause and its group until it ends, also through a restart
    interval: 1m
    input_series:
      - series: streamdet_incident_open{instance="a:1",stream="pump 1"}
        values: 0 1x6 stale _ 1x2 0x5
      - series: streamdet_incident_alert_timestamp_seconds{instance="a:1",stream="pump 1",field="flow",id="b2",group="a1",severity="critical",escalations="0"}
        values: _ 50x6 stale _ 50x8
      - series: streamdet_incident_group_size{instance="a:1",group="a1",first_stream="main valve",first_id="a1"}
        values: _ 2x15
      - series: streamdet_cause_value{instance="a:1",stream="pump 1",field="flow"}
        values: _ 12x15
      - series: streamdet_cause_expected{instance="a:1",stream="pump 1",field="flow"}
        values: _ 31.7x15
    alert_rule_test:
      - { alertname: StreamdetIncident, eval_time: 0m }
      - &incident
        alertname: StreamdetIncident
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, instance: "a:1", stream: pump 1, field: flow, id: b2, group: a1, escalations: "0" }
            exp_annotations:
              summary: "pump 1: an incident in flow"
              description: Opened at 1970-01-01 00:00:50 UTC. It read 12, and 31.7 was expected.
              page: http://a:1/#stream=pump+1&incident=b2
              group_summary: It began in main valve
              group_page: http://a:1/#stream=main+valve&incident=a1
      - { <<: *incident, eval_time: 9m }
      - { alertname: StreamdetIncident, eval_time: 13m }

  - name: an incident between two scrapes alerts, even on a stream's first scrape
    interval: 1m
    input_series:
      - series: streamdet_incident_open{instance="a:1",stream="p"}
        values: _ 0x9
      - series: streamdet_incident_alert_timestamp_seconds{instance="a:1",stream="p",field="amps",id="c3",group="c3",severity="warning",escalations="0"}
        values: _ 30x9
      - &alone
        series: streamdet_incident_group_size{instance="a:1",group="c3",first_stream="p",first_id="c3"}
        values: _ 1x9
    alert_rule_test:
      - alertname: StreamdetIncident
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: warning, instance: "a:1", stream: p, field: amps, id: c3, group: c3, escalations: "0" }
            exp_annotations:
              summary: "p: an incident in amps"
              description: Opened at 1970-01-01 00:00:30 UTC.
              page: http://a:1/#stream=p&incident=c3
              group_summary: It began in p
              group_page: http://a:1/#stream=p&incident=c3
      - { alertname: StreamdetIncident, eval_time: 4m }

  - name: an escalation replaces the alert with a new one
    interval: 1m
    input_series:
      - series: streamdet_incident_open{instance="a:1",stream="p"}
        values: _ 1x9
      - series: streamdet_incident_alert_timestamp_seconds{instance="a:1",stream="p",field="flow",id="c3",group="c3",severity="warning",escalations="0"}
        values: _ 30x3 stale
      - series: streamdet_incident_alert_timestamp_seconds{instance="a:1",stream="p",field="amps",id="c3",group="c3",severity="critical",escalations="1"}
        values: _x5 290x4
      - *alone
    alert_rule_test:
      - alertname: StreamdetIncident
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, instance: "a:1", stream: p, field: amps, id: c3, group: c3, escalations: "1" }
            exp_annotations:
              summary: "p: an incident in amps"
              description: Escalated at 1970-01-01 00:04:50 UTC.
              page: http://a:1/#stream=p&incident=c3
              group_summary: It began in p
              group_page: http://a:1/#stream=p&incident=c3

  - name: an accepted change alerts until it is confirmed, also through a restart
    interval: 1m
    input_series:
      - series: streamdet_rows_total{instance="a:1",stream="p"}
        values: 9x5 stale 9x5
      - series: streamdet_change_unconfirmed{instance="a:1",stream="p",field="flow"}
        values: _ 1x4 stale 1 1 stale
    alert_rule_test:
      - { alertname: StreamdetChangeAccepted, eval_time: 0m }
      - &accepted
        alertname: StreamdetChangeAccepted
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, instance: "a:1", stream: p, field: flow }
            exp_annotations:
              summary: "p: a change in flow was taken as the new normal"
              description: It is no longer flagged, but the fault may remain. `streamdet accept` confirms it.
              page: http://a:1/#stream=p
      - { <<: *accepted, eval_time: 6m }
      - { alertname: StreamdetChangeAccepted, eval_time: 9m }

  - name: drift, quiet and a long warm-up alert, but not on a silenced stream
    interval: 1m
    input_series:
      - { series: 'streamdet_drift{instance="a:1",stream="p"}', values: 1x9 6.5x60 }
      - { series: 'streamdet_stream_quiet{instance="a:1",stream="p"}', values: 0x9 1x800 }
      - { series: 'streamdet_stream_ready{instance="a:1",stream="p"}', values: 0x800 }
      - { series: 'streamdet_stream_ready{instance="a:1",stream="slow"}', values: 0x780 1x20 }
      - { series: 'streamdet_stream_ready{instance="a:1",stream="off"}', values: 0x800 }
      - { series: 'streamdet_stream_off{instance="a:1",stream="off"}', values: 1x800 }
      - { series: 'streamdet_stream_silenced{instance="a:1",stream="silenced"}', values: 1x800 }
      - { series: 'streamdet_drift{instance="a:1",stream="silenced"}', values: 9x800 }
      - { series: 'streamdet_stream_quiet{instance="a:1",stream="silenced"}', values: 1x800 }
      - { series: 'streamdet_stream_ready{instance="a:1",stream="silenced"}', values: 0x800 }
    alert_rule_test:
      - { alertname: StreamdetDrift, eval_time: 30m }
      - alertname: StreamdetDrift
        eval_time: 45m
        exp_alerts:
          - exp_labels: { severity: warning, instance: "a:1", stream: p }
            exp_annotations:
              summary: "p: normal has drifted 6.5 deviations from the reference"
              page: http://a:1/#stream=p
      - { alertname: StreamdetStreamQuiet, eval_time: 9m }
      - alertname: StreamdetStreamQuiet
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, instance: "a:1", stream: p }
            exp_annotations: { summary: "p: rows have stopped coming", page: "http://a:1/#stream=p" }
      - { alertname: StreamdetStuckInWarmUp, eval_time: 11h }
      - alertname: StreamdetStuckInWarmUp
        eval_time: 13h
        exp_alerts:
          - exp_labels: { severity: warning, instance: "a:1", stream: slow }
            exp_annotations: { summary: "slow: still not scored after 12 hours", page: "http://a:1/#stream=slow" }
      - { alertname: StreamdetStuckInWarmUp, eval_time: 13h2m }

  - name: a missing field alerts until it returns, but not on a silenced stream
    interval: 1m
    input_series:
      - { series: 'streamdet_field_missing{instance="a:1",stream="p",field="flow"}', values: 1x10 stale }
      - { series: 'streamdet_field_missing{instance="a:1",stream="silenced",field="flow"}', values: 1x20 }
      - { series: 'streamdet_stream_silenced{instance="a:1",stream="silenced"}', values: 1x20 }
    alert_rule_test:
      - alertname: StreamdetFieldMissing
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, instance: "a:1", stream: p, field: flow }
            exp_annotations: { summary: "p: rows arrive without flow", page: "http://a:1/#stream=p" }
      - { alertname: StreamdetFieldMissing, eval_time: 15m }

  - name: a lasting backlog alerts, although the main loop is idle
    interval: 1m
    input_series:
      - { series: 'streamdet_idle_seconds_total{instance="a:1"}', values: 0+30x30 }
      - { series: 'streamdet_backlog_seconds{instance="a:1"}', values: 0+60x30 }
    alert_rule_test:
      - { alertname: StreamdetFallingBehind, eval_time: 10m }
      - alertname: StreamdetFallingBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, instance: "a:1" }
            exp_annotations: { summary: "a:1 cannot keep up with its input", page: "http://a:1/" }

  - name: a daemon that is down alerts, and one that restarts does not
    interval: 1m
    input_series:
      - { series: 'up{job="streamdet",instance="a:1"}', values: 1 0 0 1 0x4 stale }
    alert_rule_test:
      - { alertname: StreamdetDown, eval_time: 2m }
      - alertname: StreamdetDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: critical, job: streamdet, instance: "a:1" }
            exp_annotations: { summary: "streamdet at a:1 does not answer, so nothing is watched" }
      - alertname: StreamdetDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "streamdet does not answer, so nothing is watched" }

  - name: under a PodMonitor's job label, only a daemon that is down alerts
    interval: 1m
    input_series:
      - { series: 'up{job="plant/streamdet",instance="a:1"}', values: 1x10 0x10 }
      - { series: 'up{job="plant/database",instance="b:1"}', values: 0x20 }
    alert_rule_test:
      - { alertname: StreamdetDown, eval_time: 10m }
      - alertname: StreamdetDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical, job: plant/streamdet, instance: "a:1" }
            exp_annotations: &down { summary: "streamdet at a:1 does not answer, so nothing is watched" }

  - name: under any other job label, a daemon is recognised by its metrics
    interval: 1m
    input_series:
      - { series: 'up{job="kubernetes-pods",instance="a:1"}', values: 1x10 0x10 }
      - { series: 'streamdet_build_info{job="kubernetes-pods",instance="a:1"}', values: 1x10 stale }
      - { series: 'up{job="kubernetes-pods",instance="b:1"}', values: 0x20 }
    alert_rule_test:
      - { alertname: StreamdetDown, eval_time: 10m }
      - alertname: StreamdetDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical, job: kubernetes-pods, instance: "a:1" }
            exp_annotations: *down

  - name: the daemon's errors, all of which begin after ten minutes
    interval: 1m
    input_series:
      - { series: 'streamdet_rejected_total{instance="a:1",reason="malformed"}', values: 4x9 5+1x30 }
      - { series: 'streamdet_rejected_total{instance="a:1",reason="memory"}', values: 7x40 }
      - { series: 'streamdet_lost_rows_total{instance="a:1"}', values: 0x9 1+1x30 }
      - { series: 'streamdet_idle_seconds_total{instance="a:1"}', values: 0+30x9 271+1x30 }
      - { series: 'streamdet_save_failures_total{instance="a:1"}', values: 0x9 1+1x30 }
      - { series: 'streamdet_incident_store_failures_total{instance="a:1"}', values: 0x9 1x30 }
      - { series: 'streamdet_last_save_timestamp_seconds{instance="a:1"}', values: 0+60x9 540x70 }
      - { series: 'streamdet_config_last_reload_successful{instance="a:1"}', values: 1x9 0x30 }
    alert_rule_test:
      - { alertname: StreamdetRowsRefused, eval_time: 9m }
      - alertname: StreamdetRowsRefused
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, instance: "a:1", reason: malformed }
            exp_annotations: { summary: "a:1 refuses rows: malformed", page: "http://a:1/" }
      - { alertname: StreamdetRowsLost, eval_time: 9m }
      - alertname: StreamdetRowsLost
        eval_time: 11m
        exp_alerts:
          - exp_labels: &warning { severity: warning, instance: "a:1" }
            exp_annotations: { summary: "Rows are lost on their way to a:1", page: "http://a:1/" }
      - { alertname: StreamdetFallingBehind, eval_time: 20m }
      - alertname: StreamdetFallingBehind
        eval_time: 30m
        exp_alerts:
          - exp_labels: *warning
            exp_annotations: { summary: "a:1 cannot keep up with its input", page: "http://a:1/" }
      - { alertname: StreamdetStateNotSaved, eval_time: 12m }
      - &unsaved
        alertname: StreamdetStateNotSaved
        eval_time: 20m
        exp_alerts:
          - exp_labels: *warning
            exp_annotations: { summary: "a:1 is not saving what it learns", page: "http://a:1/" }
      - { <<: *unsaved, eval_time: 78m }
      - { alertname: StreamdetIncidentsNotStored, eval_time: 9m }
      - alertname: StreamdetIncidentsNotStored
        eval_time: 11m
        exp_alerts:
          - exp_labels: *warning
            exp_annotations: { summary: "a:1 publishes incidents, but cannot store them", page: "http://a:1/" }
      - { alertname: StreamdetReloadFailed, eval_time: 9m }
      - alertname: StreamdetReloadFailed
        eval_time: 10m
        exp_alerts:
          - exp_labels: *warning
            exp_annotations: { summary: "a:1 refused its new settings, and runs on the old ones", page: "http://a:1/" }
