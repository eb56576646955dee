# One agent on each node. Build the image from the Containerfile, push it, and put its name below.
apiVersion: v1
kind: Namespace
metadata:
  name: spe-agent
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: spe-agent
  namespace: spe-agent
data:
  # After a change: kubectl -n spe-agent rollout restart daemonset/spe-agent
  serve.toml: |
    # The pod's address, which is not the node's.
    listen = "0.0.0.0:9753"
    kernel-function = ["tcp_sendmsg"]
    max-overhead = 1
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: spe-agent
  namespace: spe-agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: spe-agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: spe-agent
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9753"
    spec:
      # The probes know tasks by the node's ids, and the files of -u are found through /proc.
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
          effect: NoSchedule
      containers:
        - name: spe-agent
          image: spe-agent:0.1.0
          args: [serve, --config, /etc/spe-agent/serve.toml]
          ports:
            - name: metrics
              containerPort: 9753
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 5
            failureThreshold: 10
          # There is no CPU limit, because a throttled agent is late to hold its probes to their budget.
          resources:
            requests: {cpu: 20m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [SYS_ADMIN, SYSLOG, SYS_PTRACE, DAC_READ_SEARCH, DAC_OVERRIDE, KILL, SYS_NICE, LEASE, IPC_LOCK]
            # Under SELinux, the type of ordinary containers may use neither BPF nor perf events.
            seLinuxOptions: {type: spc_t}
            seccompProfile: {type: RuntimeDefault}
            # The default profile hides other containers' processes. This field needs Kubernetes 1.30.
            appArmorProfile: {type: Unconfined}
          volumeMounts:
            - {name: config, mountPath: /etc/spe-agent, readOnly: true}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            - {name: pins, mountPath: /sys/fs/bpf}
            - {name: tracing, mountPath: /sys/kernel/tracing}
      volumes:
        - name: config
          configMap: {name: spe-agent}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: pins
          hostPath: {path: /sys/fs/bpf, type: Directory}
        - name: tracing
          hostPath: {path: /sys/kernel/tracing, type: Directory}
