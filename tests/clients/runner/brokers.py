"""The settings that the tests need from each broker."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Settings:
    ringmq_flags: tuple[str, ...] = ()
    rocketmq_properties: Mapping[str, str] = field(default_factory=dict)
    has_access_control: bool = False
    has_tls: bool = False


# The features that cannot share a broker with the others.
SPECIAL_SETTINGS = {
    "access": Settings(has_access_control=True),
    "mqadmin": Settings(has_access_control=True),
    "auto-create-off": Settings(
        ("--auto-create=false",),
        {"autoCreateTopicEnable": "false", "autoCreateSubscriptionGroup": "false"},
    ),
    "tls": Settings(has_tls=True),
    "message-type": Settings(("--type-check", "all")),
}

ROCKETMQ_JVM_FLAGS = ("-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")
ROCKETMQ_PROPERTIES = {
    # What ringmq has on by default.
    "enableMixedMessageType": "true",
    "enablePropertyFilter": "true",
    "recallMessageEnable": "true",
    "traceTopicEnable": "true",
    # Shorter waits.
    "transactionCheckInterval": "1000",
    "enableSingleTopicRegister": "true",
    # RocketMQ spends checks while no producer is connected, and at that pace soon runs out.
    "transactionCheckMax": "1000",
    # A small, busy machine.
    "brokerFastFailureEnable": "false",
    "osPageCacheBusyTimeOutMills": "10000",
    "mappedFileSizeCommitLog": str(64 << 20),
    "mappedFileSizeConsumeQueue": "200000",
    "maxHashSlotNum": "10000",
    "maxIndexNum": "100000",
}
# A clean stop would wait 30 s for the clients' Telemetry streams to end.
PROXY_SETTINGS = {"grpcShutdownTimeSeconds": 1}
