//! The types of message that a topic may be declared for.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageType {
    Normal,
    Fifo,
    Delay,
    Transaction,
}

impl MessageType {
    pub const ALL: [Self; 4] = [Self::Normal, Self::Fifo, Self::Delay, Self::Transaction];

    /// The type of a message. If several apply, the one that is tested first wins.
    pub fn of(is_transactional: bool, has_delay: bool, has_group: bool) -> Self {
        match (is_transactional, has_delay, has_group) {
            (true, ..) => Self::Transaction,
            (_, true, _) => Self::Delay,
            (.., true) => Self::Fifo,
            _ => Self::Normal,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Normal => "NORMAL",
            Self::Fifo => "FIFO",
            Self::Delay => "DELAY",
            Self::Transaction => "TRANSACTION",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|known| known.name() == name)
    }
}
