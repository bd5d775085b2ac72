// The parts of the admin API's answers that the console reads. `/openapi.json` has all of them.

type Child = Node | string | false | null | undefined;

interface Load {
  diskFreeBytes: number;
  diskTotalBytes: number;
  diskFull: boolean;
  loadedSegments: number;
  messagesIn: number;
  bytesIn: number;
  messagesOut: number;
  bytesOut: number;
  msgRateIn: number;
  msgThroughputIn: number;
  msgRateOut: number;
  msgThroughputOut: number;
}

interface ClusterNode {
  id: number;
  zone: string;
  live: boolean;
  state: string;
  role: string;
  pulsarAddress: string;
  grpcAddress: string;
  load: Load | null;
  version: string;
  supportedFeatureLevel: number;
  allowedFeatureLevel: number;
}

interface ClusterStatus {
  clusterId: string;
  answeredBy: number;
  leader: number | null;
  nodes: ClusterNode[];
  underReplicatedLedgers: number;
  featureLevel: number;
}

interface FoundTopic {
  name: string;
  partitions: number;
  creationTime: number;
  lastPublishTime: number | null;
  backlog: number | null;
  storageSize: number | null;
  loaded: boolean;
}

interface FoundTopics {
  topics: FoundTopic[];
  total: number;
}

interface AttachedClient {
  address: string;
  connectedSince: string;
  clientVersion: string;
}

interface Subscription {
  type: string;
  msgBacklog: number;
  unackedMessages: number;
  msgRateOut: number;
  backlogAgeSeconds: number;
  lagCause: string | null;
  consumers: (AttachedClient & { consumerName: string; unackedMessages: number })[];
}

interface TopicStats {
  msgRateIn: number;
  msgRateOut: number;
  storageSize: number;
  offloadedStorageSize: number;
  ownerBroker: string;
  topicCreationTimeStamp: number;
  lastPublishTimeStamp: number;
  publishers: (AttachedClient & { producerName: string; accessMode: string })[];
  subscriptions: Record<string, Subscription>;
}

interface Finding {
  cause: string;
  reason: string;
  topic: string;
  messageId: string | null;
  key: string | null;
  consumerName: string | null;
  consumerAddress: string | null;
  transaction: string | null;
}

interface Transaction {
  id: string;
  status: string;
  role: string | null;
  openTimestamp: number;
  timeoutMs: number;
  parts: {
    topic: string;
    sentMessages: number;
    startPosition: string | null;
    acks: Record<string, { entries: number; cumulativePosition: string | null }>;
  }[];
  isPartial: boolean;
}

/** An explanation, with its subscription's name. */
interface Explained {
  name: string;
  findings: Finding[];
  findingsLeftOut: number;
}

interface Ranking {
  subscriptions: {
    topic: string;
    subscription: string;
    msgBacklog: number;
    backlogAgeSeconds: number;
    lagCause: string | null;
  }[];
  isPartial: boolean;
}

interface RateHistory {
  samples: { time: number; msgRateIn: number; msgRateOut: number; msgBacklog: number }[];
  intervalSeconds: number;
  isPartial: boolean;
}

interface Segment {
  segmentId: number;
  hashRange: { start: number; end: number };
  entryBucketSplits: number[];
  state: "ACTIVE" | "SEALED";
  parentIds: number[];
  legacyTopicName: string | null;
}

interface SchemaVersion {
  version: number;
  type: string;
  timestamp: number;
  /** The definition, which a primitive type lacks. */
  data: string;
}

/** One log of a topic: the topic itself, a partition or a segment. */
interface Part {
  /** Absent for a plain topic. */
  id?: number;
  stats: TopicStats;
  segment?: Segment;
}

interface Topic {
  kind: "plain" | "partitioned" | "scalable";
  stats: TopicStats;
  parts: Part[];
}

interface Rate {
  messages: number | null;
  bytes: number | null;
  periodSeconds: number;
  isRelative: boolean;
}

interface Policies {
  publishRate: Rate | null;
  dispatchRate: Rate | null;
  subscriptionDispatchRate: Rate | null;
  subscribeRate: { attachments: number | null; periodSeconds: number } | null;
  maxProducers: number | null;
  maxConsumers: number | null;
  maxConsumersPerSubscription: number | null;
  maxSubscriptions: number | null;
  maxTopics: number | null;
  storageQuotaBytes: number | null;
}

interface AuditRecord {
  time: number;
  kind: string;
  action: string;
  target: string;
  detail: string;
  role: string;
  address: string;
  protocol: string;
  outcome: string;
  error: string;
  count: number;
}

interface AuditPage {
  records: AuditRecord[];
  nextPageToken: string;
}

interface Peer {
  name: string;
  connected: boolean;
  lastError: string;
  failingTopics: number;
  backlog: number;
  delaySeconds: number;
  msgRateOut: number;
  dropped: number;
}

interface ClusterList {
  name: string;
  peers: Peer[];
  isPartial: boolean;
}

interface ImportedPartition {
  topic: string;
  copied: number;
  backlog: number;
  lagSeconds: number;
  objection: string;
  lastError: string;
  warning: string;
}

interface ImportStatus {
  state: string;
  source: string;
  partitions: ImportedPartition[];
  objections: { subject: string; reason: string }[];
  problems: { subject: string; reason: string }[];
  isPartial: boolean;
}

interface Backup {
  id: string;
  url: string;
  time: number;
  state: string;
  bytes: number;
  verifiedTime: number;
  damage: string;
}

interface BackupJob {
  backup: string;
  action: string;
  status: string;
  doneLedgers: number;
  totalLedgers: number;
  bytes: number;
  lastError: string;
}

interface BackupList {
  backups: Backup[];
  job: BackupJob | null;
  intervalSeconds: number;
  store: string | null;
}
