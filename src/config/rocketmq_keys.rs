//! Reports the settings under RocketMQ's keys, for `mqadmin getBrokerConfig`.

use super::{Ack, ServeConfig};
use std::time::Duration;

fn in_largest_unit(delay: &Duration) -> String {
    let millis = delay.as_millis();
    let mut units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")].into_iter();
    let (size, unit) = units.find(|unit| millis.is_multiple_of(unit.0)).unwrap_or((1, "ms"));
    format!("{}{unit}", millis / size)
}

impl ServeConfig {
    pub fn rocketmq_properties(&self) -> Vec<(&'static str, String)> {
        let flush = if self.ack == Ack::Durable { "SYNC_FLUSH" } else { "ASYNC_FLUSH" };
        let levels: Vec<_> = self.delay_levels.all().iter().map(in_largest_unit).collect();
        let shares = [
            ("diskSpaceCleanForciblyRatio", self.retention_disk),
            ("diskMaxUsedSpaceRatio", self.retention_disk_finished),
        ];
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
            ("cleanFileForciblyEnable", shares.iter().any(|it| it.1.is_some()).to_string()),
            ("maxMessageSize", crate::model::limits::BODY_BYTES.to_string()),
            ("autoCreateTopicEnable", self.auto_create.to_string()),
            ("autoCreateSubscriptionGroup", self.creates_groups().to_string()),
            ("messageDelayLevel", levels.join(" ")),
            ("timerMaxDelaySec", self.max_delay.as_secs().to_string()),
            ("transactionTimeOut", self.check_back_after.as_millis().to_string()),
            ("transactionCheckInterval", self.check_back_interval.as_millis().to_string()),
            ("transactionCheckMax", self.max_check_backs.to_string()),
            ("enablePropertyFilter", true.to_string()),
            ("traceTopicEnable", true.to_string()),
            ("recallMessageEnable", true.to_string()),
            ("authenticationEnabled", self.access_control.to_string()),
            ("authorizationEnabled", self.access_control.to_string()),
        ];
        let percent =
            |(key, share): (_, Option<f64>)| Some((key, format!("{:.0}", share? * 100.0)));
        properties.extend(shares.into_iter().filter_map(percent));
        properties.extend(self.namesrv.as_ref().map(|all| ("namesrvAddr", all.0.join(";"))));
        properties
    }
}
