//! How a call ended. RocketMQ's status is in the reply; gRPC's own is in the trailers.

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Code {
    Unspecified = 0,
    Ok = 20000,
    MultipleResults = 30000,
    BadRequest = 40000,
    IllegalAccessPoint = 40001,
    IllegalTopic = 40002,
    IllegalGroup = 40003,
    IllegalTag = 40004,
    IllegalKey = 40005,
    IllegalMessageGroup = 40006,
    IllegalProperty = 40007,
    InvalidTransactionId = 40008,
    IllegalMessageId = 40009,
    IllegalFilter = 40010,
    IllegalInvisibleTime = 40011,
    IllegalDeliveryTime = 40012,
    InvalidReceiptHandle = 40013,
    TypeConflict = 40014,
    UnrecognizedClientType = 40015,
    MessageCorrupted = 40016,
    ClientIdRequired = 40017,
    IllegalPollingTime = 40018,
    Unauthorized = 40100,
    Forbidden = 40300,
    NotFound = 40400,
    MessageNotFound = 40401,
    TopicNotFound = 40402,
    GroupNotFound = 40403,
    PayloadTooLarge = 41300,
    BodyTooLarge = 41301,
    BodyEmpty = 41302,
    PreconditionFailed = 42800,
    TooManyRequests = 42900,
    PropertiesTooLarge = 43101,
    InternalServerError = 50001,
    NotImplemented = 50100,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Status {
    #[prost(enumeration = "Code", tag = "1")]
    pub code: i32,
    #[prost(string, tag = "2")]
    pub message: String,
}

impl Status {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into() }
    }

    pub fn ok() -> Self {
        Self::new(Code::Ok, "")
    }
}

/// The reply of the calls that return nothing else. Every unary reply starts like it.
#[derive(Clone, PartialEq, prost::Message)]
pub struct StatusResponse {
    #[prost(message, optional, tag = "1")]
    pub status: Option<Status>,
}

/// Values of the `grpc-status` trailer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GrpcCode {
    Ok = 0,
    InvalidArgument = 3,
    ResourceExhausted = 8,
    Unimplemented = 12,
    Unavailable = 14,
    Unauthenticated = 16,
}
