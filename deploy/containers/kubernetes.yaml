# A broker on one node, and an agent's pod there that sees only its task's directory.
# docs/operations.md has the commands. The agent has a pod of its own, since the containers of one
# pod share a network.
apiVersion: v1
kind: Namespace
metadata:
  name: chit
  labels: { app.kubernetes.io/component: broker }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: broker
  namespace: chit
  labels: { app.kubernetes.io/component: broker }
spec:
  serviceName: broker
  replicas: 1
  selector:
    matchLabels: { app.kubernetes.io/component: broker }
  template:
    metadata:
      labels: { app.kubernetes.io/component: broker }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsUser: 10000
        runAsGroup: 10000
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        # The kubelet creates volumes as root.
        - name: own-volumes
          image: chit
          command: [sh, -ec]
          args: ["install -d -o chit -g chit -m 0700 $CHIT_HOME; chown chit: $CHIT_RUNTIME_DIR"]
          securityContext:
            runAsUser: 0
            capabilities: { drop: [ALL], add: [CHOWN, FOWNER] }
          volumeMounts: &mounts
            - { name: state, mountPath: /var/lib/chit/state }
            - { name: run, mountPath: /var/lib/chit/run }
            - { name: key, mountPath: /run/secrets/chit-key, subPath: key, readOnly: true }
        - name: init
          image: chit
          command: [sh, -ec]
          args: ["test -e $CHIT_HOME/chit.db || chit init --key-file /run/secrets/chit-key"]
          securityContext: &unprivileged
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts: *mounts
      containers:
        - name: broker
          image: chit
          securityContext: *unprivileged
          volumeMounts: *mounts
          readinessProbe:
            exec: { command: [chit, status] }
      volumes:
        - name: run
          hostPath: { path: /var/lib/chit/run, type: DirectoryOrCreate }
        - name: key
          secret: { secretName: chit-key }
  volumeClaimTemplates:
    - metadata: { name: state }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
---
# No traffic in or out. This needs a network plugin that enforces policies.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: agents-have-no-network
  namespace: chit
  labels: { app.kubernetes.io/component: broker }
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/component: agent }
  policyTypes: [Ingress, Egress]
---
# Replace t-task-id with the id of a task that was created with --uid 10001.
apiVersion: batch/v1
kind: Job
metadata:
  name: agent-t-task-id
  namespace: chit
  labels: { app.kubernetes.io/component: agent }
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: { app.kubernetes.io/component: agent }
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: { app.kubernetes.io/component: broker }
      securityContext:
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: agent
          image: docker.io/library/buildpack-deps:bookworm-scm
          # A pod always has an interface besides loopback; the policy above closes it.
          command: [/run/chit/chit-shim, exec, --shared-network, --]
          args: [chit-shim, grants]
          workingDir: /work
          env:
            - { name: HOME, value: /work }
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: task, mountPath: /run/chit, readOnly: true }
            - { name: work, mountPath: /work }
      volumes:
        - name: task
          hostPath: { path: /var/lib/chit/run/tasks/t-task-id, type: Directory }
        - name: work
          emptyDir: {}
