route:
  receiver: operators
  # Incidents that began together share a `group`, so an outage over a thousand streams is one notification.
  group_by: [alertname, instance, group]
  # Over one scrape interval, so that an outage whose incidents open across a scrape is not split.
  group_wait: 20s
  # Under the three minutes for which a short incident alerts, or it could resolve unnotified.
  group_interval: 1m
  repeat_interval: 4h

receivers:
  # Until it is given a way to reach you, alerts show only on Alertmanager's own page.
  - name: operators
    # webhook_configs:
    #   - url: https://chat.example.com/hooks/streamdet
