# docs/kubernetes.md explains these.

# Pod N is node N. Three survive the loss of one.
replicas: 3

# Build it from the Dockerfile, and push it where the cluster can pull it.
image:
  repository: geminga
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# Any of docs/settings.md, such as `retention.seconds: 86400`. A change restarts the pods in turn.
settings: {}

# Keep a pod that has started unready until the cluster has every node and every copy.
waitForReplication: true

# Whether an upgrade begins by taking the nodes beyond `replicas` out of the cluster: `always`,
# `never`, or `auto`, which does so if the upgrade lowers the number of pods.
removeNodes: auto

# Kubernetes does not let a StatefulSet change these later.
storage:
  size: 20Gi
  # The cluster's default, if empty.
  className: ""

# A node keeps to its memory limit, which should be at least 1Gi.
resources:
  requests:
    cpu: "1"
    memory: 2Gi
  limits:
    memory: 2Gi

service:
  type: ClusterIP
  annotations: {}
  loadBalancerSourceRanges: []

tls:
  # A Secret with tls.crt, tls.key and ca.crt. It turns TLS on.
  secretName: ""
  allowPlaintext: false

auth:
  # A Secret with the keys below. It turns authentication on.
  secretName: ""
  superUserRoles: [admin]
  # Each file's key in that Secret, or empty if there is none.
  keys:
    clusterSecret: cluster.secret
    tokenSecret: token.secret
    tokenPublicKey: ""
    clientCa: ""
    # A super-user's token, for removing nodes.
    adminToken: admin.token

# "::" where pods have only IPv6.
bind: 0.0.0.0
clusterDomain: cluster.local

# Whether each pod gets a machine of its own: `required` or `preferred`.
spreadOverHosts: required
nodeAffinity: {}
nodeSelector: {}
tolerations: []
topologySpreadConstraints: []
priorityClassName: ""
podAnnotations: {}
podLabels: {}

# The image's user. Set these three to null where the platform assigns them.
podSecurityContext:
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
