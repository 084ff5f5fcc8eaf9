# Grows two shards to three. Apply it only while the StatefulSet has no pods; see docs/scaling.md.
# The StatefulSet adopts this claim, since it has the name that its third pod looks for.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: state-streamdet-2
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 5Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: streamdet-reshard
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: reshard
          image: streamdet:0.1.0
          args: [reshard, /shards/0/state, /shards/1/state, /shards/2/state]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: shard-0, mountPath: /shards/0}
            - {name: shard-1, mountPath: /shards/1}
            - {name: shard-2, mountPath: /shards/2}
      volumes:
        - {name: shard-0, persistentVolumeClaim: {claimName: state-streamdet-0}}
        - {name: shard-1, persistentVolumeClaim: {claimName: state-streamdet-1}}
        - {name: shard-2, persistentVolumeClaim: {claimName: state-streamdet-2}}
