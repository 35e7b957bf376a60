//! The settings in RocketMQ's words, for `mqadmin getBrokerConfig`.

use super::{Ack, ServeConfig};

impl ServeConfig {
    pub fn rocketmq_properties(&self) -> Vec<(&'static str, String)> {
        let flush = if self.ack == Ack::Durable { "SYNC_FLUSH" } else { "ASYNC_FLUSH" };
        let mut properties = vec![
            ("brokerClusterName", self.cluster.clone()),
            ("brokerName", self.broker_name.clone()),
            ("brokerId", 0.to_string()),
            ("brokerRole", "ASYNC_MASTER".into()),
            ("bindAddress", self.listen.to_string()),
            ("storePathRootDir", self.data_dir.display().to_string()),
            ("flushDiskType", flush.into()),
            ("mappedFileSizeCommitLog", self.segment_size.to_string()),
            ("fileReservedTime", (self.retention.as_secs_f64() / 3600.0).to_string()),
            ("cleanFileForciblyEnable", self.retention_disk.is_some().to_string()),
            ("maxMessageSize", crate::model::limits::BODY_BYTES.to_string()),
            ("autoCreateTopicEnable", self.auto_create.to_string()),
            ("autoCreateSubscriptionGroup", self.creates_groups().to_string()),
            ("timerMaxDelaySec", self.max_delay.as_secs().to_string()),
            ("enablePropertyFilter", true.to_string()),
            ("traceTopicEnable", true.to_string()),
            ("recallMessageEnable", true.to_string()),
            ("authenticationEnabled", self.access_control.to_string()),
            ("authorizationEnabled", self.access_control.to_string()),
        ];
        let percent = self.retention_disk.map(|share| format!("{:.0}", share * 100.0));
        properties.extend(percent.map(|percent| ("diskSpaceCleanForciblyRatio", percent)));
        properties.extend(self.namesrv.as_ref().map(|all| ("namesrvAddr", all.0.join(";"))));
        properties
    }
}
