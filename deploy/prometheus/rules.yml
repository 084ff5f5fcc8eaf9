# docs/dashboards.md says what to do about each alert.
groups:
  # `last_over_time` carries these over a restart of the daemon, which would otherwise read as "resolved".
  - name: streamdet-streams
    rules:
      - alert: StreamdetIncident
        # `severity` is a label of the metric. An escalation changes its labels, which makes a new alert, and
        # `topk` drops the earlier one. The `or` holds an incident that opened and ended between two scrapes.
        expr: |
          topk without (escalations, field, group, id, severity) (
            1,
            (
              last_over_time(streamdet_incident_alert_timestamp_seconds[3m])
              and ignoring (escalations, field, group, id, severity) last_over_time(streamdet_incident_open[3m]) == 1
            ) or streamdet_incident_alert_timestamp_seconds > time() - 180
          )
        # One more evaluation, so that the group's first stream is known before any of its alerts is sent.
        for: 1s
        annotations:
          summary: "{{ $labels.stream }}: an incident in {{ $labels.field }}"
          description: >-
            {{ if eq $labels.escalations "0" }}Opened{{ else }}Escalated{{ end }}
            at {{ ($value | toTime).Format "2006-01-02 15:04:05 MST" }}.
            {{- $cause := printf "{instance=%q,stream=%q,field=%q}" $labels.instance $labels.stream $labels.field }}
            {{- with query (print "streamdet_cause_value" $cause) }} It read {{ first . | value | printf "%.6g" }}
            {{- end }}
            {{- with query (print "streamdet_cause_expected" $cause) }}, and {{ first . | value | printf "%.6g" }}
            was expected.{{ end }}
          page: "http://{{ $labels.instance }}/#stream={{ $labels.stream | urlquery }}&incident={{ $labels.id }}"
          # These two are equal for all alerts of a group, so they are among its `commonAnnotations`.
          group_summary: >-
            {{ range query (printf "streamdet_incident_group_size{instance=%q,group=%q}" $labels.instance $labels.group) -}}
            It began in {{ .Labels.first_stream }}
            {{- end }}
          group_page: >-
            {{ range query (printf "streamdet_incident_group_size{instance=%q,group=%q}" $labels.instance $labels.group) -}}
            http://{{ $labels.instance }}/#stream={{ .Labels.first_stream | urlquery }}&incident={{ .Labels.first_id }}
            {{- end }}

      - alert: StreamdetChangeAccepted
        expr: |
          last_over_time(streamdet_change_unconfirmed[3m])
          unless ignoring (field) (streamdet_rows_total unless ignoring (field) streamdet_change_unconfirmed)
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.stream }}: a change in {{ $labels.field }} was taken as the new normal"
          description: It is no longer flagged, but the fault may remain. `streamdet accept` confirms it.
          page: &page "http://{{ $labels.instance }}/#stream={{ $labels.stream | urlquery }}"

      - alert: StreamdetDrift
        expr: last_over_time(streamdet_drift[3m]) > 5 unless streamdet_stream_silenced
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.stream }}: normal has drifted {{ $value | printf "%.1f" }} deviations from the reference'
          page: *page

      - alert: StreamdetStreamQuiet
        expr: last_over_time(streamdet_stream_quiet[3m]) == 1 unless streamdet_stream_silenced
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.stream }}: rows have stopped coming"
          page: *page

      - alert: StreamdetFieldMissing
        expr: |
          last_over_time(streamdet_field_missing[3m])
          unless ignoring (field) (streamdet_stream_silenced or streamdet_stream_off)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.stream }}: rows arrive without {{ $labels.field }}"
          page: *page

      - alert: StreamdetStuckInWarmUp
        expr: |
          last_over_time(streamdet_stream_ready[3m]) == 0
          unless (streamdet_stream_silenced or streamdet_stream_off or streamdet_stream_quiet == 1)
        for: 12h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.stream }}: still not scored after 12 hours"
          page: *page

  - name: streamdet-daemon
    rules:
      - alert: StreamdetDown
        # A daemon is a target of the job streamdet or NAMESPACE/streamdet, or any that has served its metrics.
        expr: |
          (up{job=~"(.+/)?streamdet"} or (up and on (job, instance) last_over_time(streamdet_build_info[1d]))) == 0
          or absent(up{job=~"(.+/)?streamdet"} or (up and on (job, instance) last_over_time(streamdet_build_info[1d])))
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "streamdet{{ with $labels.instance }} at {{ . }}{{ end }} does not answer, so nothing is watched"

      - alert: StreamdetRowsRefused
        expr: increase(streamdet_rejected_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} refuses rows: {{ $labels.reason }}"
          page: &overview "http://{{ $labels.instance }}/"

      - alert: StreamdetRowsLost
        expr: increase(streamdet_lost_rows_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "Rows are lost on their way to {{ $labels.instance }}"
          page: *overview

      - alert: StreamdetFallingBehind
        expr: rate(streamdet_idle_seconds_total[5m]) < 0.05 or streamdet_backlog_seconds > 300
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot keep up with its input"
          page: *overview

      - alert: StreamdetStateNotSaved
        expr: |
          increase(streamdet_save_failures_total[15m]) > 0
          or time() - streamdet_last_save_timestamp_seconds > 3600
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is not saving what it learns"
          page: *overview

      - alert: StreamdetIncidentsNotStored
        expr: increase(streamdet_incident_store_failures_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} publishes incidents, but cannot store them"
          page: *overview

      - alert: StreamdetReloadFailed
        expr: streamdet_config_last_reload_successful == 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} refused its new settings, and runs on the old ones"
          page: *overview
