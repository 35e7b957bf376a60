# A replica set of three. It needs your image, the Secret `ringmq`, and on each node the seccomp
# profile and a limit on locked memory; ../guides/containers.md has the steps.

# The address for clients. It leads to the members that are ready, and each relays to the leader.
apiVersion: v1
kind: Service
metadata:
  name: ringmq
spec:
  selector: { app.kubernetes.io/name: ringmq }
  ports:
    - { name: namesrv, port: 9876 }
    - { name: vip, port: 10909 }
    - { name: broker, port: 10911 }
    - { name: grpc, port: 8081 }
    - { name: http, port: 9880 }
---
# A name for each member.
apiVersion: v1
kind: Service
metadata:
  name: ringmq-members
spec:
  clusterIP: None
  # No member is ready until it has found the others.
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: ringmq }
  ports:
    - { name: peer, port: 10912 }
    - { name: http, port: 9880 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ringmq
spec:
  # Raising this adds no member. That takes `ringmq cluster add`.
  replicas: 3
  serviceName: ringmq-members
  # A set is founded only when all its founders answer, so none may wait for another to be ready.
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: { app.kubernetes.io/name: ringmq }
  template:
    metadata:
      labels: { app.kubernetes.io/name: ringmq }
    spec:
      # Keep this above stop-grace, which is 40s by default.
      terminationGracePeriodSeconds: 60
      # A Service named ringmq-http would otherwise set RINGMQ_HTTP_PORT, which is a setting.
      enableServiceLinks: false
      automountServiceAccountToken: false
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: { app.kubernetes.io/name: ringmq }
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector:
                  matchLabels: { app.kubernetes.io/name: ringmq }
      securityContext:
        runAsNonRoot: true
        runAsUser: 987
        runAsGroup: 987
        fsGroup: 987
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: ringmq
          image: registry.example.com/ringmq:0.2.0
          env:
            - name: POD
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - name: NAMESPACE
              valueFrom: { fieldRef: { fieldPath: metadata.namespace } }
            - name: DOMAIN
              value: ringmq-members.$(NAMESPACE).svc
            - name: RINGMQ_PEERS
              value: ringmq-0.$(DOMAIN),ringmq-1.$(DOMAIN),ringmq-2.$(DOMAIN)
            - name: RINGMQ_ADVERTISE
              value: $(POD).$(DOMAIN)
            # Routes name the Service, because a pod's address ends with the pod.
            - name: RINGMQ_SHARED_ADDRESS
              value: ringmq.$(NAMESPACE).svc
            - { name: RINGMQ_PEER_SECRET_FILE, value: /etc/ringmq/peer }
            - { name: RINGMQ_ACCESS_CONTROL, value: "true" }
            - { name: RINGMQ_ADMIN_SECRET_FILE, value: /etc/ringmq/admin }
            - { name: RINGMQ_AUTO_CREATE, value: "false" }
            # For `kubectl exec`.
            - { name: RINGMQ_USER, value: admin }
            - { name: RINGMQ_SECRET_FILE, value: /etc/ringmq/admin }
            # Without a CPU limit, the broker would start an executor for each CPU of the node.
            - { name: RINGMQ_CORES, value: "2" }
          ports:
            - { name: namesrv, containerPort: 9876 }
            - { name: vip, containerPort: 10909 }
            - { name: broker, containerPort: 10911 }
            - { name: peer, containerPort: 10912 }
            - { name: grpc, containerPort: 8081 }
            - { name: http, containerPort: 9880 }
          # There is no CPU limit, because a quota pauses every thread once it is used up.
          resources:
            requests: { cpu: "2", memory: 2Gi }
            limits: { memory: 2Gi }
          # /healthz passes during a recovery, so there is no need for a startup probe. The broker
          # takes up to 5 s to answer either.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            timeoutSeconds: 6
          securityContext:
            # RuntimeDefault denies io_uring. This is not set for the pod, since the profile lacks
            # what other containers need.
            seccompProfile: { type: Localhost, localhostProfile: ringmq.json }
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/ringmq }
            - { name: secrets, mountPath: /etc/ringmq, readOnly: true }
      volumes:
        - name: secrets
          secret:
            secretName: ringmq
            defaultMode: 288 # 0440
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 100Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ringmq
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: ringmq }
---
# Only the members may reach the peer port.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ringmq
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: ringmq }
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 9876 }, { port: 10909 }, { port: 10911 }, { port: 8081 }, { port: 9880 }]
    - ports: [{ port: 10912 }]
      from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: ringmq }
