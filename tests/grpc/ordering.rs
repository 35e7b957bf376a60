//! The order of a message group, whatever the consumer group's settings.
