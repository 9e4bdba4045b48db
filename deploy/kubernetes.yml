# Two replicas of the service, with their state in PostgreSQL. See docs/replicas.md.
# These manifests have not been run on a cluster.
#
# Build deploy/Dockerfile, push the image, and put its name below. Edit the config below. Then, from
# the repository's root:
#   kubectl create secret generic avropub \
#     --from-literal=AVROPUB_TOKEN="$(openssl rand -hex 32)" \
#     --from-literal=AVROPUB_STATE_URL='postgres://avropub:PASSWORD@postgres/avropub' \
#     --from-literal=RABBITMQ_URL='amqp://avropub:PASSWORD@rabbitmq/%2F'
#   kubectl create configmap avropub-pipelines --from-file=config/pipelines/volumes.yml
#   kubectl apply --filename deploy/kubernetes.yml
#   kubectl exec deployment/avropub -- avropub doctor
# Callers in the namespace post to http://avropub:8420/v1/publish/KEY, with the token.

apiVersion: v1
kind: ConfigMap
metadata:
  name: avropub-config
data:
  avropub.yml: |
    # The variable is required, as a replica without it would hold messages on a disk that does not last.
    state_url: ${AVROPUB_STATE_URL:?replicas need a database}
    pipelines_dir: ../pipelines
    server:
      token: ${AVROPUB_TOKEN}
    amqp:
      broker:
        url: ${RABBITMQ_URL}
        exchange: traction
      schemas:
        registry_url: http://schema-registry:8081
        subjects:
          volume_tracking:
            subject: create-aliquot-in-mlwh
            version: 2
            pipeline: volumes
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: avropub
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: avropub}
  template:
    metadata:
      labels: {app.kubernetes.io/name: avropub}
    spec:
      automountServiceAccountToken: false
      # Otherwise the Service below would add variables whose names start with AVROPUB_.
      enableServiceLinks: false
      # Longer than the pause before the stop, server.client_timeout and server.hold_after together.
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: avropub}
      containers:
        - name: avropub
          image: avropub:0.1.0
          args: [serve, --listen, "0.0.0.0:8420", --log-format, json]
          envFrom:
            - secretRef: {name: avropub}
          ports:
            - {name: http, containerPort: 8420}
          # A replica stays ready while the broker or the database is down.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            initialDelaySeconds: 10
            timeoutSeconds: 3
          lifecycle:
            # Calls still arrive for a moment after the pod has been taken out of the Service.
            preStop:
              exec:
                command: [sleep, "5"]
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            # The bodies under way may take eight times server.max_body_mib, and their messages more.
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/avropub/config, readOnly: true}
            - {name: pipelines, mountPath: /etc/avropub/pipelines, readOnly: true}
            - {name: schema-cache, mountPath: /var/lib/avropub}
      volumes:
        - name: config
          configMap: {name: avropub-config}
        - name: pipelines
          configMap: {name: avropub-pipelines}
        - name: schema-cache
          emptyDir: {sizeLimit: 64Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: avropub
spec:
  selector: {app.kubernetes.io/name: avropub}
  ports:
    - {name: http, port: 8420, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: avropub
spec:
  minAvailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: avropub}
