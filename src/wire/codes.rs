//! Remoting's request and response codes.

/// The field by which ringmq's own requests for routes differ from those of a Java client.
pub const NO_ROUTE_AIDS: &str = "noRouteAids";

/// The field by which a ringmq broker's requests to a name server differ from those of RocketMQ's.
pub const IS_RINGMQ: &str = "isRingmq";

pub mod request {
    pub const SEND: i32 = 10;
    pub const PULL: i32 = 11;
    pub const QUERY_BY_KEY: i32 = 12;
    pub const READ_OFFSET: i32 = 14;
    pub const COMMIT_OFFSET: i32 = 15;
    pub const UPDATE_TOPIC: i32 = 17;
    pub const UPDATE_TOPICS: i32 = 18;
    pub const ALL_TOPIC_CONFIGS: i32 = 21;
    pub const UPDATE_BROKER_CONFIG: i32 = 25;
    pub const BROKER_CONFIG: i32 = 26;
    pub const BROKER_STATUS: i32 = 28;
    pub const OFFSET_BY_TIME: i32 = 29;
    pub const MAX_OFFSET: i32 = 30;
    pub const MIN_OFFSET: i32 = 31;
    pub const OLDEST_TIME: i32 = 32;
    pub const VIEW_BY_POSITION: i32 = 33;
    pub const HEARTBEAT: i32 = 34;
    pub const UNREGISTER: i32 = 35;
    pub const SEND_BACK: i32 = 36;
    pub const END_TRANSACTION: i32 = 37;
    pub const GROUP_MEMBERS: i32 = 38;
    pub const CHECK_TRANSACTION: i32 = 39;
    pub const REBALANCE: i32 = 40;
    pub const LOCK_QUEUES: i32 = 41;
    pub const UNLOCK_QUEUES: i32 = 42;
    pub const CHECK_FILTER: i32 = 46;
    pub const PUT_KEY: i32 = 100;
    pub const GET_KEY: i32 = 101;
    pub const DELETE_KEY: i32 = 102;
    pub const REGISTER_BROKER: i32 = 103;
    pub const UNREGISTER_BROKER: i32 = 104;
    pub const ROUTE: i32 = 105;
    pub const CLUSTER: i32 = 106;
    pub const UPDATE_GROUP: i32 = 200;
    pub const ALL_GROUP_CONFIGS: i32 = 201;
    pub const TOPIC_STATS: i32 = 202;
    pub const CONSUMER_CONNECTIONS: i32 = 203;
    pub const PRODUCER_CONNECTIONS: i32 = 204;
    pub const WIPE_WRITE_PERM: i32 = 205;
    pub const ALL_TOPICS: i32 = 206;
    pub const DELETE_GROUP: i32 = 207;
    pub const CONSUME_STATS: i32 = 208;
    pub const DELETE_TOPIC: i32 = 215;
    pub const DELETE_TOPIC_ROUTE: i32 = 216;
    pub const REGISTER_TOPIC: i32 = 217;
    pub const RESET_OFFSET: i32 = 222;
    pub const TOPICS_OF_CLUSTER: i32 = 224;
    pub const UPDATE_GROUPS: i32 = 225;
    pub const GROUPS_OF_TOPIC: i32 = 300;
    pub const NAME_SERVER_SYSTEM_TOPICS: i32 = 304;
    pub const SYSTEM_TOPICS: i32 = 305;
    pub const CLEAN_EXPIRED_QUEUES: i32 = 306;
    pub const CONSUMER_STATUS: i32 = 307;
    pub const CONSUME_DIRECTLY: i32 = 309;
    pub const SEND_SHORT: i32 = 310;
    pub const TRAFFIC: i32 = 315;
    pub const CLEAN_UNUSED_TOPICS: i32 = 316;
    pub const ALL_PROGRESS: i32 = 317;
    pub const SEND_BATCH: i32 = 320;
    pub const QUEUE_INDEX: i32 = 321;
    pub const DATA_VERSION: i32 = 322;
    pub const SEND_REPLY: i32 = 324;
    pub const SEND_REPLY_SHORT: i32 = 325;
    pub const DELIVER_REPLY: i32 = 326;
    pub const ADD_WRITE_PERM: i32 = 327;
    pub const ALL_PRODUCERS: i32 = 328;
    pub const DELETE_EXPIRED_LOG: i32 = 329;
    pub const TOPIC_CONFIG: i32 = 351;
    pub const GROUP_CONFIG: i32 = 352;
    pub const LITE_PULL: i32 = 361;
    pub const RECALL: i32 = 370;
    pub const ASSIGNMENT: i32 = 400;
    pub const SET_REQUEST_MODE: i32 = 401;
    pub const ALL_REQUEST_MODES: i32 = 402;
    pub const UPDATE_STATIC_TOPIC: i32 = 513;
    pub const BROKER_MEMBERS: i32 = 901;
    pub const BROKER_HEARTBEAT: i32 = 904;
    pub const CREATE_USER: i32 = 3001;
    pub const UPDATE_USER: i32 = 3002;
    pub const DELETE_USER: i32 = 3003;
    pub const GET_USER: i32 = 3004;
    pub const LIST_USERS: i32 = 3005;
    pub const CREATE_ACL: i32 = 3006;
    pub const UPDATE_ACL: i32 = 3007;
    pub const DELETE_ACL: i32 = 3008;
    pub const GET_ACL: i32 = 3009;
    pub const LIST_ACLS: i32 = 3010;
    /// The codes from 21,000 to 21,999 are ringmq's own, and RocketMQ does not know them.
    pub const INSPECT_MESSAGE: i32 = 21_001;
    pub const SET_DRAINING: i32 = 21_010;
    pub const DRAIN_STATUS: i32 = 21_011;
    pub const HAND_OVER: i32 = 21_002;
    pub const OVERDUE_HOLDS: i32 = 21_020;
    pub const RELEASE_HOLD: i32 = 21_021;
    pub const MARKED_DEAD_LETTERS: i32 = 21_022;
    pub const MARK_DEAD_LETTERS: i32 = 21_023;
    pub const SET_STATUS: i32 = 21_030;
    pub const CHANGE_SET: i32 = 21_031;
    pub const BACKUP: i32 = 21_032;
    pub const NAME_SERVER_HELLO: i32 = 21_040;
    /// A change of routes that one member of the name servers' set passes on to the others.
    pub const CHANGE_ROUTES: i32 = 21_041;
    pub const EXCHANGE_DEFINITIONS: i32 = 21_042;
    pub const CLUSTER_STATE: i32 = 21_043;
    pub const DISAGREEMENTS: i32 = 21_044;
    pub const IMPOSE_DEFINITIONS: i32 = 21_045;
    pub const DEFER_TOPIC_CREATION: i32 = 21_046;
    pub const DEFER_TOPIC_DELETION: i32 = 21_047;
    pub const FORGET_BROKER: i32 = 21_048;
    pub const SET_QUOTA: i32 = 21_050;
    pub const DELETE_QUOTA: i32 = 21_051;
    pub const LIST_QUOTAS: i32 = 21_052;
    pub const USAGE: i32 = 21_053;
    pub const AUDIT_TRAIL: i32 = 21_060;
    pub const OLD_SECRET: i32 = 21_061;
    pub const REPLAY_DEAD_LETTERS: i32 = 21_062;
    pub const TOPICS_THAT_WAIT: i32 = 21_063;
    pub const LIST_TIMERS: i32 = 21_064;
    pub const CANCEL_TIMERS: i32 = 21_065;
    pub const LIST_TRANSACTIONS: i32 = 21_066;
    pub const SETTLE_TRANSACTIONS: i32 = 21_067;
    /// These four pass only between the members of a replica set.
    pub const LINK_HELLO: i32 = 21_900;
    pub const LINK_REPEAT: i32 = 21_901;
    pub const LINK_DONE: i32 = 21_902;
    pub const LINK_END: i32 = 21_903;
    pub const POP: i32 = 200_050;
    pub const ACK: i32 = 200_051;
    pub const CHANGE_INVISIBILITY: i32 = 200_053;
    pub const BATCH_ACK: i32 = 200_151;
}

pub mod response {
    pub const SUCCESS: i32 = 0;
    pub const ERROR: i32 = 1;
    pub const BUSY: i32 = 2;
    pub const NOT_SUPPORTED: i32 = 3;
    pub const FLUSH_TIMEOUT: i32 = 10;
    pub const ILLEGAL_MESSAGE: i32 = 13;
    pub const UNAVAILABLE: i32 = 14;
    pub const NO_PERMISSION: i32 = 16;
    pub const NO_TOPIC: i32 = 17;
    pub const PULL_NOTHING_NEW: i32 = 19;
    pub const PULL_AGAIN: i32 = 20;
    pub const PULL_OFFSET_MOVED: i32 = 21;
    pub const NOT_FOUND: i32 = 22;
    pub const BAD_FILTER: i32 = 23;
    pub const NO_SUBSCRIPTION: i32 = 24;
    pub const STALE_SUBSCRIPTION: i32 = 25;
    pub const NO_GROUP: i32 = 26;
    pub const INVALID_PARAMETER: i32 = 29;
    pub const GROUP_OFFLINE: i32 = 206;
    pub const CONSUMER_TIMEOUT: i32 = 207;
    pub const NO_MESSAGE: i32 = 208;
    pub const POP_FULL: i32 = 209;
    pub const FLOW_CONTROL: i32 = 215;
    pub const POP_NOTHING_NEW: i32 = 210;
    pub const NOT_LEADER: i32 = 501;
    pub const ILLEGAL_OPERATION: i32 = 604;
}

/// The bits of a pull's `sysFlag`.
pub mod pull_flag {
    pub const COMMITS_OFFSET: i32 = 1;
    pub const MAY_BE_HELD: i32 = 2;
    pub const HAS_SUBSCRIPTION: i32 = 4;
    pub const IS_LITE: i32 = 16;
}

/// ringmq's own fields in a leader's commit to the owner of an earlier link, and in the answer.
pub mod link_report {
    pub const BEHIND: &str = "behindAt";
    pub const ONLY_IF_NEW: &str = "onlyIfNew";
    pub const IS_RESET: &str = "isReset";
    pub const POPPED_TO: &str = "poppedTo";
}
