# Two shards. docs/scaling.md says how to make the three Secrets, and how to grow.
apiVersion: v1
kind: ConfigMap
metadata:
  name: streamdet
data:
  streamdet.toml: |
    [[input]]
    endpoint = "tcp://*:5555"
    secret_key = "../daemon/daemon.key_secret"
    allowed_keys = ["../producers"]

    [output]
    endpoint = "tcp://*:5556"
    secret_key = "../daemon/daemon.key_secret"
    allowed_keys = ["../readers"]

    [http]
    listen = "0.0.0.0:9555"

    [limits]
    memory_mb = 2048  # keep it well under the container's limit

    [log]
    format = "json"
---
# Headless, since producers pick the shard: streamdet-0.streamdet, streamdet-1.streamdet and so on.
apiVersion: v1
kind: Service
metadata:
  name: streamdet
  labels: {app.kubernetes.io/name: streamdet}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: streamdet}
  ports:
    - {name: rows, port: 5555}
    - {name: acks, port: 6555}
    - {name: flags, port: 5556}
    - {name: http, port: 9555}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: streamdet
spec:
  replicas: 2  # the same as SHARDS below
  serviceName: streamdet
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: streamdet}
  template:
    metadata:
      labels: {app.kubernetes.io/name: streamdet}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9555"
        prometheus.io/path: /metrics
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 300  # a stop saves every stream that changed
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: streamdet
          image: streamdet:0.1.0  # built from deploy/Dockerfile
          args: [run, --shard, $(SHARD)/$(SHARDS)]
          env:
            - name: SHARD
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
            - {name: SHARDS, value: "2"}
            - {name: STREAMDET_CONFIG, value: /etc/streamdet/settings/streamdet.toml}
            - {name: STATE_DIRECTORY, value: /var/lib/streamdet/state}
            # The cache must be writable. On the volume, only a first start or an upgrade compiles.
            - {name: NUMBA_CACHE_DIR, value: /var/lib/streamdet/kernels}
          ports:
            - {name: rows, containerPort: 5555}
            - {name: acks, containerPort: 6555}
            - {name: flags, containerPort: 5556}
            - {name: http, containerPort: 9555}
          startupProbe:
            httpGet: {path: /-/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /-/ready, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /-/healthy, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: "1", memory: 3Gi}
            limits: {memory: 3Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/streamdet}
            - {name: settings, mountPath: /etc/streamdet/settings, readOnly: true}
            - {name: daemon, mountPath: /etc/streamdet/daemon, readOnly: true}
            - {name: producers, mountPath: /etc/streamdet/producers, readOnly: true}
            - {name: readers, mountPath: /etc/streamdet/readers, readOnly: true}
      volumes:
        - {name: settings, configMap: {name: streamdet}}
        - {name: daemon, secret: {secretName: streamdet-daemon, defaultMode: 0440}}
        - {name: producers, secret: {secretName: streamdet-producers}}
        - {name: readers, secret: {secretName: streamdet-readers}}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
