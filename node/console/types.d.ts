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
}

interface ClusterNode {
  id: number;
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
  consumers: (AttachedClient & { consumerName: string; unackedMessages: number })[];
}

interface TopicStats {
  msgRateIn: number;
  msgRateOut: number;
  storageSize: number;
  ownerBroker: string;
  topicCreationTimeStamp: number;
  lastPublishTimeStamp: number;
  publishers: (AttachedClient & { producerName: string; accessMode: string })[];
  subscriptions: Record<string, Subscription>;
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
