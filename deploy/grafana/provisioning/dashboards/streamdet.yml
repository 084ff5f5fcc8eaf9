apiVersion: 1
providers:
  - name: streamdet
    folder: streamdet
    type: file
    options:
      path: /etc/grafana/dashboards
