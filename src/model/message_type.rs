//! The types of message that a topic may be declared for.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageType {
    Normal,
    Fifo,
    Delay,
    Transaction,
}

impl MessageType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Normal => "NORMAL",
            Self::Fifo => "FIFO",
            Self::Delay => "DELAY",
            Self::Transaction => "TRANSACTION",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        let all = [Self::Normal, Self::Fifo, Self::Delay, Self::Transaction];
        all.into_iter().find(|known| known.name() == name)
    }
}
